//! Swapping. Input: flags for the call and for the places, a header's name, a body's type, cuts,
//! a value, a URL's path and query, a header's value, and a body.
//!
//! The request is sent twice: with the value, and with a marker that needs no escape anywhere.
//! The marker shows where a value goes, and what a server must then read there.

mod read;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderName, Request, Uri};
use netpolicy::{Host, Target};
use secrets::{Call, Next, Place, Refusal, RequestInfo, SecretSpec};

use crate::input::{Cuts, Input};
use crate::rig::{self, contains};
use read::{Syntax, agree, credentials};

const MARKER: &str = "Zq7MarkerOfTheValue7qZ";
/// The value of a second secret, for a host that is never called. Its name starts with the first's.
const FOREIGN: &str = "Zq7ValueOfAnotherHost7qZ";
const HEADERS: [&str; 4] = ["authorization", "cookie", "x-api-key", "x-other"];
const BODIES: [(&str, Option<Syntax>); 6] = [
    ("application/json", Some(Syntax::Json)),
    ("application/x-www-form-urlencoded", Some(Syntax::Form)),
    ("text/xml; charset=utf-8", Some(Syntax::Xml)),
    ("text/plain", Some(Syntax::Text)),
    ("application/graphql", Some(Syntax::Quoted)),
    ("multipart/form-data; boundary=a", None),
];

struct Case {
    spec: SecretSpec,
    target: Target,
    tls: bool,
    head: Parts,
    body: Bytes,
}

pub fn check(data: &[u8]) -> Option<()> {
    let mut input = Input(data);
    let [other_host, other_port, no_tls, plaintext, narrow, is_basic, is_sealed, _] = input.flags();
    let (listed, name) = (input.flags(), HeaderName::from_static(input.pick(&HEADERS)));
    let ((kind, body_syntax), cuts) = (input.pick(&BODIES), input.cuts());
    let (value, uri, header) = (rig::value(input.text())?, input.field(), input.field());
    let header = match is_basic {
        true => format!("Basic {}", BASE64_STANDARD.encode(header)).into(),
        false => header.to_vec(),
    };
    let uri = Uri::try_from(uri).ok().filter(|uri| uri.path().starts_with('/'))?;
    let uri = Uri::from(uri.path_and_query()?.clone());
    let request = Request::post(uri).header(&name, header).header(CONTENT_TYPE, kind);
    let request = if is_sealed { request.header("content-md5", "x") } else { request };
    let (head, body) = request.body(Bytes::copy_from_slice(input.0)).ok()?.into_parts();
    // A fuzzer learns the texts that its input is compared with.
    let basic = credentials(head.headers[&name].as_bytes()).unwrap_or_default();
    [data, &basic]
        .iter()
        .all(|text| !contains(text, "Zq7") && !contains(text, "7qZ"))
        .then_some(())?;

    let key = Place::Header(HeaderName::from_static("x-api-key"));
    let all = [Place::AnyHeader, Place::Path, Place::Query, Place::Body, key];
    let hosts = vec!["api.test".parse().expect("a pattern")];
    let spec = SecretSpec {
        plaintext: if plaintext { hosts.clone() } else { Vec::new() },
        hosts,
        requests: narrow.then(|| vec!["POST /v1/**".parse().expect("a pattern")]),
        places: Some(
            all.into_iter().zip(listed).filter(|pair| pair.1).map(|pair| pair.0).collect(),
        ),
        ..rig::spec("K")
    };
    let host: Host = if other_host { "x.api.test" } else { "api.test" }.parse().expect("a host");
    let target = Target { host, port: if other_port { 8443 } else { 443 } };
    let case = Case { spec, target, tls: !no_tls, head, body };

    let (Ok(real), marked) = (case.send(value, None)?, case.send(MARKER, None)?) else {
        assert!(!other_host && !other_port, "for another host it travels unchanged");
        assert!(case.send(value, Some(cuts))?.is_err(), "in pieces it is not refused");
        return Some(());
    };
    let marked = marked.expect("the marker fits wherever a value does");
    let streamed = case.send(value, Some(cuts))?.expect("in pieces it is refused");
    assert_eq!(streamed.1, real.1, "in pieces");
    let length = real.0.headers.get(CONTENT_LENGTH);
    assert!(length.map_or(real.1 == case.body, |header| *header == real.1.len().to_string()));

    let path = case.head.uri.path();
    let is_approved = !narrow || path == "/v1" || path.starts_with("/v1/");
    let may_go = !other_host && !other_port && (!no_tls || plaintext) && is_approved;
    let [in_any, in_path, in_query, in_body, in_key, ..] = listed;
    let header_syntax = match name.as_str() {
        "authorization" if !basic.is_empty() => Syntax::Basic,
        "cookie" => Syntax::Cookie,
        _ => Syntax::Text,
    };
    let places = [
        (in_path, Syntax::Path),
        (in_query, Syntax::Form),
        (in_any || in_key && name == "x-api-key", header_syntax),
        (in_body && !is_sealed && body_syntax.is_some(), body_syntax.unwrap_or(Syntax::Text)),
    ];
    let sent = [(&case.head, &case.body), (&marked.0, &marked.1), (&real.0, &real.1)];
    let [before, marked, real] = sent.map(|(head, body)| {
        let (path, query) = (head.uri.path(), head.uri.query().unwrap_or_default());
        [path.as_bytes(), query.as_bytes(), head.headers[&name].as_bytes(), body]
    });
    for (at, (is_listed, syntax)) in places.into_iter().enumerate() {
        if may_go && is_listed {
            agree(syntax, before[at], marked[at], real[at], value);
        } else {
            assert_eq!([marked[at], real[at]], [before[at]; 2], "no value may go here");
        }
    }
    Some(())
}

impl Case {
    /// Takes the steps that the proxy takes. With `cuts`, the body streams.
    fn send(&self, value: &str, cuts: Option<Cuts>) -> Option<Result<(Parts, Bytes), Refusal>> {
        let hosts = vec!["elsewhere.test".parse().expect("a pattern")];
        let places = Some(vec![Place::AnyHeader, Place::Path, Place::Query, Place::Body]);
        let foreign = SecretSpec { hosts, places, ..rig::spec("K2") };
        let vault = rig::vault([(self.spec.clone(), value), (foreign, FOREIGN)])?;
        let (target, path) = (Some(self.target.clone()), self.head.uri.path().into());
        let purpose = RequestInfo { target, tls: self.tls, methods: vec!["POST".into()], path };
        Some(self.pass(Call::new(vault, purpose), cuts))
    }

    fn pass(&self, mut call: Call, cuts: Option<Cuts>) -> Result<(Parts, Bytes), Refusal> {
        let (mut head, mut whole) = (self.head.clone(), cuts.is_none().then(|| self.body.clone()));
        call.check_credentials(&head, "api.test", whole.as_deref())?;
        call.rewrite(&mut head.clone(), "api.test", &mut whole.clone())?;
        if call.wants_secrets() {
            call.acquire_secrets()?;
            call.rewrite(&mut head, "api.test", &mut whole)?;
        }
        let Some((cuts, mut filter)) = cuts.and_then(|cuts| {
            Some((cuts, {
                head.headers.remove(http::header::CONTENT_LENGTH);
                call.body_filter(&head)?
            }))
        }) else {
            return Ok((head, whole.unwrap_or(self.body.clone())));
        };
        let mut body = Vec::new();
        for piece in cuts.pieces(&self.body).map(Some).chain([None]) {
            filter.feed(piece.map(Bytes::copy_from_slice));
            loop {
                match filter.next(&mut call)? {
                    Next::Send(bytes) => body.extend(bytes),
                    Next::AcquireSecrets => call.acquire_secrets()?,
                    Next::Feed => break,
                }
            }
        }
        Ok((head, body.into()))
    }
}
