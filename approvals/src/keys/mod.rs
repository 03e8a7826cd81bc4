//! Takes keys from the user on a form, outside the sandbox, so that they never pass through the agent.
//!
//! Start with [`ask()`], which goes through these steps:
//!
//! 1. The arguments of the agent's `collect_secret` call are a [`Proposal`], which becomes a [`Form`].
//! 2. The `web` crate serves the form, and returns a [`FormPage`].
//! 3. What the user types is a [`Draft`]. It becomes a [`Submission`] once it passes every check.
//! 4. The keys go to the run's vault and perhaps the store, or else to a `.env` file.
//!
//! `sandbox secret set NAME --web` uses the same form with no agent, and ends in [`save_to_store`].

mod ask;
mod browser;
mod env_file;
mod form;
mod import;
mod page;
mod proposal;
mod review;
mod save;
mod scope;

pub use ask::{AskError, ask};
pub use browser::open_browser;
pub use env_file::EnvFileError;
pub use form::{Destination, Form};
pub use import::{ImportError, import};
pub use page::{Ending, FormAnswer, FormPage, ServeError, ServeKeyForm};
pub use proposal::{Proposal, ProposalError, tool_definition};
pub use review::{Draft, Review, Submission};
pub use save::{SaveError, Saved, save_to_store};
pub use scope::RowError;
