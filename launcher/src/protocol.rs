//! The messages between the supervisor and pid 1, in the order that they are sent.
//!
//! | Sender | Message | Descriptors |
//! |---|---|---|
//! | pid 1 | `Ok(())`: the user is mapped into the new namespaces | |
//! | supervisor | [`Job`] | |
//! | supervisor | [`Plan`] | standard streams for the command, if it gets its own |
//! | pid 1 | `Ok(names)`: the generated file that each seeded directory needs | the directories to fill |
//! | supervisor | the masks | |
//! | pid 1 | `Ok(`[`Confinement`]`)` | see that type |
//! | supervisor | [`Command`] | |
//! | supervisor | any number of [`Order`]s | |
//! | pid 1 | [`Report`]s, up to the one that ends the run | |
//!
//! In place of any `Ok`, pid 1 may send an `Err(`[`Error`]`)`, and then it exits.

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::layer::Layer;
use crate::observe::ObserveOptions;
use crate::plan::{Command, Network, Plan};

/// What pid 1 has been started for. The type parameters let the sender use references.
#[derive(Serialize, Deserialize)]
pub(crate) enum Job<N = Network, P = Plan> {
    /// Set up this network, and go on to confine a command.
    Confine(N),
    /// Try each layer, answer with the findings, and exit.
    Probe(N, P),
}

/// Pid 1's word that every layer is in force. These descriptors come with it, in this order:
///
/// 1. The channel on which the proxy asks for sockets.
/// 2. The four descriptors of the [`FileSystem`](crate::FileSystem).
/// 3. The seccomp listener, if anything is observed.
/// 4. With [`Layer::Nftables`], the netlink sockets for the drop log's records and its counters.
/// 5. The DNS sockets, for UDP and for TCP.
/// 6. The listeners for captured connections.
#[derive(Serialize, Deserialize)]
pub(crate) struct Confinement {
    pub layers: Vec<Layer>,
    /// What the seccomp filter reports, or why it cannot report what the plan asked for.
    pub observed: Result<Option<ObserveOptions>, Error>,
    /// Whether the command may make mounts of its own.
    pub nested: bool,
}

/// What the supervisor asks of pid 1 while the command runs.
#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    /// Pass this signal on to the command.
    Signal(i32),
    /// Send this signal to the foreground job of a command that has its own streams.
    SignalJob(i32),
    /// Put the command's process group in the terminal's foreground.
    TakeTerminal,
    /// Start one more command. Its standard streams and the channel to its caller come with this.
    StartGuest(Command),
}

/// What pid 1 reports once it has been told to start the command. Every report but
/// [`Stopped`](Self::Stopped) is its last.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// Pid 1 itself has failed.
    Failed(Error),
    /// The command could not be executed, with this error number.
    NotStarted(i32),
    /// The command was suspended by this signal.
    Stopped(i32),
    /// The command exited with this status, and every other process is gone.
    Exited(u8),
    /// The command was killed by this signal, and every other process is gone.
    Killed(i32),
    /// The command was ended because it reached the time limit.
    OutOfTime,
}
