//! Sets up the sandbox's network: one loopback interface that every address is routed to, and the
//! proxy's listeners on it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::{fs, io};

use nix::sys::socket::{
    self, AddressFamily, Backlog, SockFlag, SockProtocol, SockType, SockaddrStorage, sockopt,
};

use crate::drops;
use crate::error::{Cause, Error, StepContext};
use crate::layer::Layer;
use crate::netlink::{self, CREATE, attributes, message};
use crate::nftables::{self, LogRules};
use crate::plan::Network;
use crate::remedy::Remedy;
use crate::step::Step;

const LOOPBACK_INDEX: [u8; 4] = 1u32.to_ne_bytes();
const DNS_PORT: u16 = 53;
/// The errors that mean IPv6 is turned off, or not built into the kernel.
const NO_IPV6: [i32; 3] = [libc::EACCES, libc::EOPNOTSUPP, libc::EAFNOSUPPORT];

/// A network that has been set up.
#[derive(Default)]
pub(crate) struct Configured {
    /// The sockets for the supervisor, in the order that
    /// [`Confinement`](crate::protocol::Confinement) gives.
    pub sockets: Vec<OwnedFd>,
    pub layers: Vec<Layer>,
}

/// Configures this process's network namespace.
pub(crate) fn set_up(plan: &Network) -> Result<Configured, Error> {
    let loopbacks = configure_loopback(plan)?;
    set_port_ranges(&plan.reserved_ports)
        .step(Step::SetPortRanges)
        .map_err(|error| error.with_remedy_for(&[libc::EROFS], Remedy::MakeProcSysWritable))?;

    let mut configured = match &plan.ruleset {
        Some(ruleset) => load_ruleset(ruleset)
            .step(Step::LoadRuleset)
            .map_err(|error| error.with_remedy(Remedy::LoadNftables))?,
        None => Configured::default(),
    };

    let dns_udp = UdpSocket::bind((plan.dns, DNS_PORT)).step(Step::ListenForDns)?;
    // The observer marks each socket of the command. These settings carry the mark to the proxy.
    // Where they fail, an event merely does not name its process.
    let _ = socket::setsockopt(&dns_udp, sockopt::RcvMark, &true);
    let _ = fs::write("/proc/sys/net/ipv4/tcp_fwmark_accept", "1");
    for family in ["ipv4", "ipv6"] {
        let _ = fs::write(format!("/proc/sys/net/{family}/fwmark_reflect"), "1");
    }
    let dns_tcp = TcpListener::bind((plan.dns, DNS_PORT)).step(Step::ListenForDns)?;
    configured.sockets.extend([dns_udp.into(), dns_tcp.into()]);

    for address in loopbacks {
        for &port in &plan.capture_ports {
            let listener = transparent_listener((address, port).into());
            configured.sockets.push(listener.step(Step::ListenForCaptured)?);
        }
    }
    Ok(configured)
}

/// Brings `lo` up, with its addresses and routes. Returns the loopback address of each IP family
/// that works.
fn configure_loopback(plan: &Network) -> Result<Vec<IpAddr>, Error> {
    let socket = netlink::open(SockProtocol::NetlinkRoute).step(Step::OpenNetlink)?;
    let up = (libc::IFF_UP as u32).to_ne_bytes();
    // A `struct ifinfomsg`: family and type, index, flags, and which flags to change.
    let header = [[0; 4], LOOPBACK_INDEX, up, up].concat();
    netlink::request(&socket, &message(libc::RTM_NEWLINK, 0, &header, attributes()))
        .step(Step::BringUpLoopback)?;

    let add_family = |address: IpAddr| -> io::Result<()> {
        add_address(&socket, address)?;
        if plan.ruleset.is_some() {
            route_everything_locally(&socket, address)?;
        }
        Ok(())
    };
    add_family(plan.address_v4.into()).step(Step::RouteIpv4)?;
    match add_family(plan.address_v6.into()).step(Step::RouteIpv6) {
        Ok(()) => Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]),
        // Then nothing inside can use IPv6 either.
        Err(error) if error.has_errno(&NO_IPV6) => Ok(vec![Ipv4Addr::LOCALHOST.into()]),
        Err(error) => Err(error),
    }
}

/// Gives `lo` an address outside the loopback range. A resolver asks for the addresses of an IP
/// family only if the machine has such an address in that family.
fn add_address(socket: &OwnedFd, address: IpAddr) -> io::Result<()> {
    let (family, bytes) = family_and_bytes(address);
    // A `struct ifaddrmsg`. Without duplicate address detection, the address can be a route's
    // source at once.
    let header = [family, bytes.len() as u8 * 8, libc::IFA_F_NODAD as u8, libc::RT_SCOPE_UNIVERSE];
    let header = [header, LOOPBACK_INDEX].concat();
    let body = attributes().bytes(libc::IFA_LOCAL, &bytes);
    netlink::request(socket, &message(libc::RTM_NEWADDR, CREATE, &header, body)).map(drop)
}

/// Makes every address in the family of `source` local, so that the ruleset sees traffic to it.
fn route_everything_locally(socket: &OwnedFd, source: IpAddr) -> io::Result<()> {
    let (family, bytes) = family_and_bytes(source);
    // A `struct rtmsg`, whose destination prefix has length 0.
    let kind = [libc::RT_TABLE_LOCAL, libc::RTPROT_BOOT, libc::RT_SCOPE_HOST, libc::RTN_LOCAL];
    let header = [[family, 0, 0, 0], kind, [0; 4]].concat();
    let body = attributes().bytes(libc::RTA_OIF, &LOOPBACK_INDEX).bytes(libc::RTA_PREFSRC, &bytes);
    netlink::request(socket, &message(libc::RTM_NEWROUTE, CREATE, &header, body)).map(drop)
}

fn family_and_bytes(address: IpAddr) -> (u8, Vec<u8>) {
    match address {
        IpAddr::V4(address) => (libc::AF_INET as u8, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6 as u8, address.octets().to_vec()),
    }
}

/// Lets the command bind any port, and keeps `reserved` from being given out as source ports.
fn set_port_ranges(reserved: &[u16]) -> io::Result<()> {
    let reserved: Vec<_> = reserved.iter().map(u16::to_string).collect();
    fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")?;
    fs::write("/proc/sys/net/ipv4/ip_local_reserved_ports", reserved.join(","))
}

/// Loads the ruleset, and returns the two sockets of the drop log.
fn load_ruleset(json: &str) -> Result<Configured, Cause> {
    let ruleset = serde_json::from_str(json)?;
    let records = netlink::open(SockProtocol::NetlinkNetFilter)?;
    let counters = netlink::open(SockProtocol::NetlinkNetFilter)?;
    let load = |log_rules| -> Result<(), Cause> {
        let batch = nftables::encode(&ruleset, log_rules).ok_or(Cause::UnsupportedRuleset)?;
        netlink::request(&counters, &batch)?;
        Ok(())
    };
    let layers = if drops::subscribe(&records).is_ok() && load(LogRules::Include).is_ok() {
        vec![Layer::Nftables, Layer::Nflog]
    } else {
        // A kernel without nflog can still drop packets and count them.
        load(LogRules::Omit)?;
        vec![Layer::Nftables]
    };
    Ok(Configured { sockets: vec![records, counters], layers })
}

/// Makes a listener that can accept connections which were addressed to somewhere else.
fn transparent_listener(address: SocketAddr) -> nix::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
    let listener = socket::socket(family, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
    // Despite its name, this option serves IPv6 too.
    socket::setsockopt(&listener, sockopt::IpTransparent, &true)?;
    // An accepted socket holds the port that the client dialled. This option leaves that port free
    // for a server inside.
    socket::setsockopt(&listener, sockopt::ReuseAddr, &true)?;
    socket::bind(listener.as_raw_fd(), &SockaddrStorage::from(address))?;
    socket::listen(&listener, Backlog::MAXCONN)?;
    Ok(listener)
}
