//! The steps of the launcher that can fail.

use std::path::PathBuf;

use common::any_path;
use serde::{Deserialize, Serialize};

/// What the launcher was doing when it failed. The text of each step follows the word "cannot".
#[derive(Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Step {
    // Creating pid 1.
    #[error("pass standard {0} to the command")]
    PassStream(Stream),
    #[error("read /proc")]
    ReadProc,
    #[error("create the namespaces")]
    CreateNamespaces,
    #[error("tie the sandbox to the supervisor")]
    SetParentDeathSignal,
    #[error("map the user into the namespace")]
    MapUser,
    #[error("keep the namespace's capabilities")]
    KeepCapabilities,
    #[error("close inherited descriptors")]
    CloseDescriptors,
    #[error("execute the first process")]
    ExecuteInit,
    #[error("set the host name")]
    SetHostName,

    // Messages between the supervisor and pid 1.
    #[error("reach the supervisor")]
    ReachSupervisor,
    #[error("receive the network's plan")]
    ReceiveNetworkPlan,
    #[error("receive the plan")]
    ReceivePlan,
    #[error("ask for the sandbox's own files")]
    AskForGeneratedFiles,
    #[error("receive the masks")]
    ReceiveMasks,
    #[error("receive the command")]
    ReceiveCommand,
    #[error("hear from the sandbox's first process")]
    HearFromInit,
    #[error("hear from the supervisor")]
    HearFromSupervisor,
    #[error("hear from the proxy")]
    HearFromProxy,
    #[error("make a second channel")]
    MakeSocketChannel,

    // The network.
    #[error("open a netlink socket")]
    OpenNetlink,
    #[error("bring up the loopback interface")]
    BringUpLoopback,
    #[error("route IPv4 to the proxy")]
    RouteIpv4,
    #[error("route IPv6 to the proxy")]
    RouteIpv6,
    #[error("set the namespace's port ranges")]
    SetPortRanges,
    #[error("load the nftables ruleset")]
    LoadRuleset,
    #[error("listen for DNS")]
    ListenForDns,
    #[error("listen for captured connections")]
    ListenForCaptured,

    // The root directory.
    #[error("take the streams that are redacted")]
    AdoptStreams,
    #[error("make a tmpfs")]
    MakeTmpfs,
    #[error("make {}", .0.display())]
    Make(#[serde(with = "any_path")] PathBuf),
    #[error("detach from the host's mounts")]
    DetachFromHostMounts,
    #[error("mount a new /proc")]
    MountProc,
    #[error("mount /dev/pts")]
    MountDevPts,
    #[error("take {} into the sandbox", .0.display())]
    CopyHostMount(#[serde(with = "any_path")] PathBuf),
    #[error("change to the new root")]
    PivotRoot,
    #[error("mount {}", .0.display())]
    Mount(#[serde(with = "any_path")] PathBuf),
    #[error("enter {} in the copy", .0.display())]
    EnterCopy(#[serde(with = "any_path")] PathBuf),
    #[error("list /proc")]
    ListProc,
    #[error("open the places of the sandbox's own files")]
    OpenGeneratedDirectories,
    #[error("fill {}", .0.display())]
    Fill(#[serde(with = "any_path")] PathBuf),
    #[error("make the root read-only")]
    SealRoot,

    // Masks.
    #[error("prepare to hide paths")]
    PrepareMasks,
    #[error("protect {}", .0.display())]
    Mask(#[serde(with = "any_path")] PathBuf),
    #[error("share the sandbox's files with the supervisor")]
    ShareFileSystem,
    #[error("join the sandbox's mounts")]
    JoinMountNamespace,

    // Giving up privileges.
    #[error("drop the capabilities")]
    DropCapabilities,
    #[error("give up new privileges")]
    SetNoNewPrivs,
    #[error("use Landlock")]
    CheckLandlock,
    #[error("apply the Landlock rules")]
    ApplyLandlock,
    #[error("limit the processes")]
    LimitProcesses,
    #[error("load the seccomp filter")]
    LoadSeccomp,
    #[error("watch processes and files")]
    Observe,
    #[error("protect the first process")]
    ProtectInit,
    #[error("protect the channel")]
    ProtectChannel,

    // Running the command.
    #[error("start the command")]
    StartCommand,
    #[error("enter {}", .0.display())]
    EnterDirectory(#[serde(with = "any_path")] PathBuf),
    #[error("read the signal mask")]
    ReadSignalMask,
    #[error("block SIGCHLD")]
    BlockSigchld,
    #[error("block SIGTTOU")]
    BlockSigttou,
    #[error("block signals")]
    BlockForwardedSignals,
    #[error("watch for children")]
    WatchChildren,
    #[error("keep the terminal")]
    KeepTerminal,
    #[error("open /dev/null")]
    OpenDevNull,
    #[error("let go of the standard streams")]
    ReleaseStreams,
    #[error("wait for the command")]
    WaitForCommand,
    #[error("pass on a signal")]
    ForwardSignal,
    #[error("report a stop")]
    ReportStop,
}

/// One of the three standard streams.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Stream {
    #[error("input")]
    Input,
    #[error("output")]
    Output,
    #[error("error")]
    Error,
}
