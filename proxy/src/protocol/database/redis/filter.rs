//! Passes a client's commands on, except those that log in or could reveal the password.

use secrets::Name;
use zeroize::Zeroizing;

use super::commands::{Command, Splitter, encode};
use super::judge::{self, Credentials};
use crate::error::DatabaseRefusal;
use crate::protocol::database::relay::RequestFilter;

pub struct CommandFilter {
    splitter: Splitter,
    login: Login,
}

struct Login {
    name: Name,
    user: Vec<u8>,
    placeholder: Vec<u8>,
    /// The `AUTH` that the server has accepted.
    command: Zeroizing<Vec<u8>>,
}

impl CommandFilter {
    /// `auth` is the encoded command with which the proxy has logged in as `user`.
    pub fn new(name: Name, user: Vec<u8>, placeholder: Vec<u8>, auth: Zeroizing<Vec<u8>>) -> Self {
        Self {
            splitter: Splitter::default(),
            login: Login { name, user, placeholder, command: auth },
        }
    }
}

impl Login {
    /// The password goes only in the `AUTH` that has worked. An old server would repeat the arguments
    /// of a `HELLO` that it does not know.
    fn rewrite(&self, mut command: Command, output: &mut Vec<u8>) -> Result<(), DatabaseRefusal> {
        while let Some(Credentials { user, password }) = judge::take_credentials(&mut command) {
            if user != self.user {
                return Err(DatabaseRefusal::ChangeOfUser);
            } else if password != self.placeholder || self.placeholder.is_empty() {
                return Err(DatabaseRefusal::WrongPassword(self.name.clone()));
            }
        }
        judge::check(&command, &self.placeholder)?;
        match command.is_empty() {
            true => output.extend(self.command.iter()),
            false => encode(&command, output),
        }
        Ok(())
    }
}

impl RequestFilter for CommandFilter {
    fn push(
        &mut self,
        input: &[u8],
        output: &mut Vec<u8>,
    ) -> Result<Vec<DatabaseRefusal>, DatabaseRefusal> {
        let mut refused = Vec::new();
        self.splitter.push(input, output, judge::is_judged, |command, output| {
            if let Err(refusal) = self.login.rewrite(command, output) {
                // The server answers that it has no command of this name. So the reason reaches the client
                // in its turn, within a pipeline or a transaction too.
                encode(&[format!("sandbox: blocked ({refusal})")], output);
                refused.push(refusal);
            }
        })?;
        Ok(refused)
    }
}
