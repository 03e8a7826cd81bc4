//! A name server with a small zone, on UDP and TCP.

use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread;

use hickory_proto::op::{Message, OpCode, ResponseCode};
use hickory_proto::rr::{RData, Record};

#[derive(Clone)]
pub struct NameServer {
    zone: Vec<(&'static str, RData)>,
    /// The code for a name that is not in the zone.
    otherwise: ResponseCode,
    questions: Arc<Mutex<Vec<String>>>,
}

impl NameServer {
    pub fn start(address: &str, zone: Vec<(&'static str, RData)>, otherwise: ResponseCode) -> Self {
        let server = Self { zone, otherwise, questions: Arc::default() };
        let (udp, socket) = (server.clone(), UdpSocket::bind((address, 53)).unwrap());
        thread::spawn(move || {
            let mut buffer = [0; 1500];
            while let Ok((length, client)) = socket.recv_from(&mut buffer) {
                let mut response = udp.respond(&buffer[..length]);
                if response.to_vec().unwrap().len() > 512 {
                    response.answers.clear();
                    response.metadata.truncation = true;
                }
                socket.send_to(&response.to_vec().unwrap(), client).unwrap();
            }
        });
        let (tcp, listener) = (server.clone(), TcpListener::bind((address, 53)).unwrap());
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut length = [0; 2];
                stream.read_exact(&mut length).unwrap();
                let mut query = vec![0; u16::from_be_bytes(length).into()];
                stream.read_exact(&mut query).unwrap();
                let response = tcp.respond(&query).to_vec().unwrap();
                stream
                    .write_all(&[&(response.len() as u16).to_be_bytes(), &response[..]].concat())
                    .unwrap();
            }
        });
        server
    }

    /// Takes the different names that were asked for, as they were spelt, in sorted order.
    pub fn take_names(&self) -> Vec<String> {
        let mut names = std::mem::take(&mut *self.questions.lock().unwrap());
        names.sort();
        names.dedup();
        names
    }

    fn respond(&self, query: &[u8]) -> Message {
        let query = Message::from_vec(query).unwrap();
        let question = &query.queries[0];
        let name = question.name.to_ascii().trim_end_matches('.').to_owned();
        let mut response = Message::response(query.metadata.id, OpCode::Query);
        response.metadata.recursion_available = true;
        let known = Vec::from_iter(self.zone.iter().filter(|(owner, _)| *owner == name));
        if known.is_empty() {
            response.metadata.response_code = self.otherwise;
        }
        let fitting = known.iter().filter(|(_, data)| data.record_type() == question.query_type);
        response.answers.extend(
            fitting.map(|(_, data)| Record::from_rdata(question.name.clone(), 60, data.clone())),
        );
        response.queries = query.queries;
        self.questions.lock().unwrap().push(name);
        response
    }
}

pub fn address(text: &str) -> RData {
    text.parse::<std::net::IpAddr>().unwrap().into()
}
