//! An agent asks, and a person decides. No answer passes through the sandbox.

mod answer;
mod asks;
mod cautions;
mod desk;
mod notify;
mod question;
pub mod queue;

pub use answer::answer;
pub use asks::describe;
pub use desk::{Desk, is_unattended};
pub use question::{Answer, Question, Subject, laid_out, outlined};
