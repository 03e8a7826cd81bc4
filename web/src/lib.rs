//! The local pages: the lens, which shows runs in a browser, the form that takes keys, and the list of
//! stored keys and logins.
//!
//! Their HTML, CSS and JavaScript are in `page/`. All are served by the `page_server` crate in
//! `server/`, so a page here is only its `/api/` routes. Start with [`LensServer`] or [`serve_key_form`].

#![forbid(unsafe_code)]
#![deny(missing_docs)]

mod keys;
mod lens;
mod pages;
mod set_secret;
mod stored;

pub use self::lens::{
    LensServer, ListenError, ReportError, ReportFileError, UnreadableLog, report_html, save_report,
};
pub use keys::serve_key_form;
pub use set_secret::{SET_SECRET_TIMEOUT, SetSecretError, set_secret};
pub use stored::serve_stored_secrets;
