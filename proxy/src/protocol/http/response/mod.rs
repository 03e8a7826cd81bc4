//! A response on its way to the client. It arrives as the origin sent it, unless it holds a
//! secret's value.
//!
//! `head` cleans and scrubs the head, and `body` chooses how the body is passed on: by `download`,
//! or by `compressed` while `search` looks through a decompressed copy. Before either, `source`
//! lets `tokens` replace the tokens that the body issues.

mod body;
mod compressed;
mod download;
mod head;
mod search;
mod source;
mod tokens;

pub(super) use head::for_client;
