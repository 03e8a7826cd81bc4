//! The network inside: one loopback interface that every address is routed to, and its listeners.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::{fs, io};

use nix::sys::socket::{
    self, AddressFamily, Backlog, SockFlag, SockProtocol, SockType, SockaddrStorage, sockopt,
};

use crate::error::Step;
use crate::netlink::{self, CREATE, attributes, message};
use crate::{Error, Network, drops, nftables};

const LOOPBACK_INDEX: [u8; 4] = 1u32.to_ne_bytes();

pub(crate) struct Ready {
    /// With a ruleset the drop log and the counters, DNS over UDP and over TCP, then the listeners.
    pub sockets: Vec<OwnedFd>,
    pub layers: Vec<String>,
}

pub(crate) fn set_up(plan: &Network) -> Result<Ready, Error> {
    let routes = netlink::open(SockProtocol::NetlinkRoute).step("open a netlink socket")?;
    let up = (libc::IFF_UP as u32).to_ne_bytes();
    let link =
        message(libc::RTM_NEWLINK, 0, &[[0; 4], LOOPBACK_INDEX, up, up].concat(), attributes());
    netlink::request(&routes, &link).step("bring up the loopback interface")?;

    let mut loopbacks = vec![IpAddr::from(Ipv4Addr::LOCALHOST)];
    let captures = plan.ruleset.is_some();
    add_family(&routes, plan.own_v4.into(), captures).step("route IPv4 to the proxy")?;
    match add_family(&routes, plan.own_v6.into(), captures).step("route IPv6 to the proxy") {
        Ok(()) => loopbacks.push(Ipv6Addr::LOCALHOST.into()),
        // IPv6 is turned off or not built in, so nothing inside can use it either.
        Err(error) if error.is(&[libc::EACCES, libc::EOPNOTSUPP, libc::EAFNOSUPPORT]) => {}
        Err(error) => return Err(error),
    }

    let reserved: Vec<_> = plan.reserved_ports.iter().map(u16::to_string).collect();
    fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")
        .and_then(|()| fs::write("/proc/sys/net/ipv4/ip_local_reserved_ports", reserved.join(",")))
        .step("set the namespace's port ranges")
        .map_err(|error| {
            error
                .remedy_for(&[libc::EROFS], "for Docker, add --security-opt systempaths=unconfined")
        })?;

    let (mut sockets, mut layers) = (Vec::new(), Vec::new());
    if let Some(ruleset) = &plan.ruleset {
        let (records, counters, logs_drops) = load_ruleset(ruleset).map_err(|error| {
            error.remedy(
                "the kernel needs nftables with tproxy: sudo modprobe -a nf_tables nft_tproxy (older ones nft_objref too)\n\
                 where it has none, set capture = \"proxy\" under [network] in sandbox.toml",
            )
        })?;
        sockets.extend([records, counters]);
        layers.push("nftables".into());
        layers.extend(logs_drops.then(|| "nflog".into()));
    }
    let dns = UdpSocket::bind((plan.dns, 53)).step("listen for DNS")?;
    // The observer marks each socket with its process. Without these, calls have no name.
    let _ = socket::setsockopt(&dns, sockopt::RcvMark, &true);
    let _ = fs::write("/proc/sys/net/ipv4/tcp_fwmark_accept", "1");
    sockets.push(dns.into());
    sockets.push(TcpListener::bind((plan.dns, 53)).step("listen for DNS")?.into());
    for address in loopbacks {
        for &port in &plan.capture_ports {
            let listener = transparent_listener((address, port).into());
            sockets.push(listener.step("listen for captured connections")?);
        }
    }
    Ok(Ready { sockets, layers })
}

/// Gives `lo` an address that is not loopback, which resolvers look for before they ask for a
/// family. To capture, it makes every address of that family local.
fn add_family(socket: &OwnedFd, own: IpAddr, captures: bool) -> io::Result<()> {
    let (family, bytes) = match own {
        IpAddr::V4(address) => (libc::AF_INET as u8, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6 as u8, address.octets().to_vec()),
    };
    // Without duplicate detection, the address is usable at once as the route's source.
    let head = [family, bytes.len() as u8 * 8, libc::IFA_F_NODAD as u8, libc::RT_SCOPE_UNIVERSE];
    let address = attributes().bytes(libc::IFA_LOCAL, &bytes);
    let address = message(libc::RTM_NEWADDR, CREATE, &[head, LOOPBACK_INDEX].concat(), address);
    netlink::request(socket, &address)?;
    if !captures {
        return Ok(());
    }

    let kind = [libc::RT_TABLE_LOCAL, libc::RTPROT_BOOT, libc::RT_SCOPE_HOST, libc::RTN_LOCAL];
    let route = attributes().bytes(libc::RTA_OIF, &LOOPBACK_INDEX).bytes(libc::RTA_PREFSRC, &bytes);
    let route =
        message(libc::RTM_NEWROUTE, CREATE, &[[family, 0, 0, 0], kind, [0; 4]].concat(), route);
    netlink::request(socket, &route).map(drop)
}

fn load_ruleset(json: &str) -> Result<(OwnedFd, OwnedFd, bool), Error> {
    let step = "load the nftables ruleset";
    let ruleset = serde_json::from_str(json).step(step)?;
    let records = netlink::open(SockProtocol::NetlinkNetFilter).step(step)?;
    let counters = netlink::open(SockProtocol::NetlinkNetFilter).step(step)?;
    let load = |logging| {
        let batch = nftables::lower(&ruleset, logging).ok_or(io::ErrorKind::Unsupported)?;
        netlink::request(&counters, &batch)
    };
    // A kernel without nflog still drops and counts.
    let logs_drops = drops::subscribe(&records).and_then(|()| load(true)).is_ok();
    if !logs_drops {
        load(false).step(step)?;
    }
    Ok((records, counters, logs_drops))
}

fn transparent_listener(address: SocketAddr) -> nix::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
    let listener = socket::socket(family, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
    // One flag of the socket serves both families.
    socket::setsockopt(&listener, sockopt::IpTransparent, &true)?;
    // Accepted sockets hold the dialled port. This leaves it free for a server inside.
    socket::setsockopt(&listener, sockopt::ReuseAddr, &true)?;
    socket::bind(listener.as_raw_fd(), &SockaddrStorage::from(address))?;
    socket::listen(&listener, Backlog::MAXCONN)?;
    Ok(listener)
}
