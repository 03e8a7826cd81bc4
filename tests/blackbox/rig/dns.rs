//! The rig's DNS server. A name's first label picks its addresses: see [`addresses`].

use std::net::{IpAddr, UdpSocket};
use std::sync::{Arc, Mutex};

use hickory_proto::op::{Message, OpCode, ResponseCode};
use hickory_proto::rr::{RData, Record};

/// Starts the server. Returns the list to which it adds each name that it is asked for.
pub fn serve() -> Arc<Mutex<Vec<String>>> {
    let socket = UdpSocket::bind("127.0.0.1:53").unwrap();
    let names = Arc::<Mutex<Vec<_>>>::default();
    let asked = names.clone();
    std::thread::spawn(move || {
        let mut buffer = [0; 1500];
        while let Ok((length, client)) = socket.recv_from(&mut buffer) {
            let query = Message::from_vec(&buffer[..length]).unwrap();
            let question = &query.queries[0];
            let name = question.name.to_ascii().trim_end_matches('.').to_lowercase();
            let mut response = Message::response(query.metadata.id, OpCode::Query);
            let addresses = addresses(name.split('.').next().unwrap());
            if addresses.is_empty() {
                response.metadata.response_code = ResponseCode::NXDomain;
            }
            let all =
                addresses.iter().map(|address| RData::from(address.parse::<IpAddr>().unwrap()));
            let fitting = all.filter(|data| data.record_type() == question.query_type);
            response
                .answers
                .extend(fitting.map(|data| Record::from_rdata(question.name.clone(), 60, data)));
            response.queries = query.queries;
            asked.lock().unwrap().push(name);
            socket.send_to(&response.to_vec().unwrap(), client).unwrap();
        }
    });
    names
}

fn addresses(label: &str) -> &'static [&'static str] {
    match label {
        "missing" => &[],
        "private" => &["10.0.0.5"],
        "loopback" => &["127.0.0.1"],
        "six" => &["2001:db8::10"],
        "second" => &["203.0.113.20"],
        // No default origin listens on the first address, so a client must try the second.
        "fallback" => &["203.0.113.99", super::ADDRESS],
        _ => &[super::ADDRESS],
    }
}
