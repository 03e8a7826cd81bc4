//! A program on the host that prints a secret's value.

use std::sync::atomic::AtomicBool;

use policy::Program;
use secrets::{Lease, RefreshError, Source, Value};

use super::error::FetchError;
use super::host::{Host, Occasion};

pub struct ProgramSource {
    pub host: Host,
    pub program: Program,
}

impl ProgramSource {
    pub fn fetch(&self, occasion: Occasion, cancelled: &AtomicBool) -> Result<Lease, FetchError> {
        let _users_files = launcher::UsersFiles::enter();
        let Program { path, arguments, refresh, timeout, .. } = &self.program;
        let mut command = self.host.command(path, arguments)?;
        occasion.prepare(&mut command);
        let value = Value::from_command(&mut command, *timeout, cancelled)?;
        Ok(Lease { value, lifetime: refresh.map(|interval| interval.0) })
    }
}

impl Source for ProgramSource {
    fn renew(&self, cancelled: &AtomicBool) -> Result<Lease, RefreshError> {
        self.fetch(Occasion::Renewal, cancelled).map_err(|cause| cause.of_renewal("its command"))
    }
}
