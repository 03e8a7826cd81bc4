//! Takes keys from the user on a form, outside the sandbox.
//!
//! An agent's [`Proposal`] becomes a [`Form`]. The `web` crate serves it as a [`FormPage`]. What the
//! user types is a [`Draft`], which becomes a [`Submission`] once it passes every check. [`ask`] goes
//! through all of that, and gives the keys to the run.

mod ask;
mod browser;
mod env_file;
mod form;
mod grant;
mod import;
mod page;
mod proposal;
mod review;
mod scope;

pub use ask::ask;
pub use browser::open_browser;
pub use form::{Destination, Form};
pub use grant::store;
pub use import::import;
pub use page::{Ending, FormPage, Saved, ServeForm, Verdict};
pub use proposal::{Proposal, definition};
pub use review::{Draft, Review, Submission};
