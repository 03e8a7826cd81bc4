//! A response on its way in. It arrives as the server sent it, unless it holds a secret's value.
//!
//! The head goes first, and it gives the body's length and encoding. So a response from a secret's
//! host is read ahead for a moment. If a value turns up by then, the head can still be changed.

mod compressed;
pub(crate) mod decode;
mod download;
mod source;

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use common::lock;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, LAST_MODIFIED};
use http::response::Parts;
use http::{HeaderMap, HeaderName, StatusCode};
use hyper::body::{Body, Incoming};
use hyper::ext::ReasonPhrase;
use netpolicy::Target;
use secrets::{Call, Scrubber};
use tokio::time::{Instant, timeout};

use crate::body::{Fault, Payload};
use crate::failure::Failure;
use crate::permit::Permit;
use crate::{Proxy, SHORT_BODY, headers};
use compressed::{Compressed, Search};
use decode::Decoder;
use download::Download;
use source::{Part, Source};

/// How long the end of a chunk waits for what follows, in case a value goes on there.
const PAUSE: Duration = Duration::from_millis(50);
/// How long a head waits while its body is read ahead.
const READ_AHEAD_TIMEOUT: Duration = Duration::from_secs(1);
/// A body of unknown length that pauses for this long may be a stream, whose client is waiting.
const STREAM_PAUSE: Duration = Duration::from_millis(200);
const MAX_REMEMBERED: usize = 1024;
/// Headers that start so describe the body as it was compressed.
const DIGESTS: [&str; 6] =
    ["content-digest", "content-md5", "digest", "repr-digest", "x-amz-checksum-", "x-goog-hash"];

/// The paths whose compressed response was cut off, as a value turned up after its head had gone.
#[derive(Default)]
pub(crate) struct LateValues(Mutex<HashSet<(Option<Target>, String)>>);

pub(crate) fn scrub_head(head: &mut Parts, scrubber: &mut Scrubber, permit: &Permit) {
    scrubber.headers(&mut head.headers);
    if let Some(reason) = head.extensions.remove::<ReasonPhrase>()
        && let Ok(reason) = ReasonPhrase::try_from(scrubber.whole(reason.as_bytes()))
    {
        head.extensions.insert(reason);
    }
    permit.count_scrubs(scrubber.count());
}

/// The body of a response from a host that has no secret.
pub(crate) fn passed(body: Incoming, permit: Arc<Permit>) -> Payload {
    match body.is_end_stream() {
        true => Payload::default(),
        false => Payload::produced_by(Download::new(Source::new(body, permit), None, None)),
    }
}

/// The body of a response from a secret's host. It makes the head agree with that body.
pub(crate) async fn searched(
    proxy: &Arc<Proxy>,
    call: &Call,
    head: &mut Parts,
    body: Incoming,
    permit: Arc<Permit>,
    mut scrubber: Scrubber,
) -> Result<Payload, Failure> {
    if headers::has_other_token(&head.headers, "grpc-encoding", "identity") {
        return Err(unsearchable("compressed gRPC messages"));
    } else if head.status.is_success() {
        scrubber.set_download(call.purpose().clone());
    }
    let length = body.size_hint().exact().filter(|_| head.headers.contains_key(CONTENT_LENGTH));
    let mut source = Source::new(body, permit);
    let most = length.map_or(SHORT_BODY, |length| length.min(SHORT_BODY.into()) as u32);
    let take_room = || proxy.memory.clone().try_acquire_many_owned(most).ok();

    let Some(mut search) = search(call, head)? else {
        // These have lengths inside them, or in other headers, that must stay true.
        let is_framed =
            ["grpc", "proto"].iter().any(|word| text(head, CONTENT_TYPE).contains(word));
        let may_resize = !(is_framed || call.is_signed() || is_part(head));
        if may_resize && length == Some(most.into()) {
            source.room = take_room();
        }
        if read_to_end(&mut source).await {
            return Ok(with_new_length(head, source, None, scrubber).await);
        } else if !may_resize || length.is_some() {
            scrubber.keep_length();
        }
        return Ok(Payload::produced_by(Download::new(source, None, Some(scrubber))));
    };

    source.room = take_room();
    let pause = match length {
        _ if text(head, CONTENT_TYPE).starts_with("text/event-stream") => Duration::ZERO,
        None => STREAM_PAUSE,
        Some(_) => READ_AHEAD_TIMEOUT,
    };
    let is_whole = read_ahead(&mut source, &mut search, pause).await;
    let place = (call.purpose().target.clone(), call.purpose().path.clone());
    let decoder = decoder(head)?.filter(|_| search.is_compressed());
    // Within a stack of codings, it cannot be told where a block of zstd ends.
    let is_opaque =
        decoder.as_ref().is_some_and(|decoder| decoder.is_stacked() && decoder.works_in_blocks());
    if !search.has_found_value()
        && (is_whole || !is_opaque && !lock(&proxy.late_values.0).contains(&place))
    {
        if !is_whole && is_compressed_for_this_request(head) {
            // It would show how much of a value further on a guess beside it has.
            head.headers.remove(CONTENT_LENGTH);
        }
        let proxy = proxy.clone();
        let remember = move || {
            let mut places = lock(&proxy.late_values.0);
            if places.len() >= MAX_REMEMBERED {
                places.clear();
            }
            places.insert(place);
        };
        return Ok(Payload::produced_by(Compressed::new(source, search, scrubber, remember)));
    } else if is_part(head) {
        return Err(unsearchable(
            "only a range of something compressed, with a secret's value in it",
        ));
    }
    drop(search);
    strip_digests(&mut head.headers);
    head.headers.remove(CONTENT_ENCODING);
    if call.is_signed() {
        scrubber.keep_length();
    }
    Ok(with_new_length(head, source, decoder, scrubber).await)
}

/// `None` for a body that is searched as it is: one that is not compressed, or a later range of one.
fn search(call: &Call, head: &Parts) -> Result<Option<Search>, Failure> {
    let range = text(head, CONTENT_RANGE);
    let has_start = !is_part(head) || range.is_empty() || range.starts_with("bytes 0-");
    let search =
        |decoder| Some(Search::new(decoder, is_part(head), [call.scrubber()?, call.scrubber()?]));
    Ok(decoder(head)?.filter(|_| has_start).and_then(search))
}

fn decoder(head: &Parts) -> Result<Option<Decoder>, Failure> {
    Decoder::new(headers::tokens(&head.headers, "content-encoding"))
        .map_err(|what| unsearchable(&what))
}

/// Returns whether the whole body is at hand. It reads nothing unless the source has room.
async fn read_to_end(source: &mut Source) -> bool {
    let deadline = Instant::now() + READ_AHEAD_TIMEOUT;
    while source.room.is_some() {
        match source.peek(deadline).await {
            Some(Part::Data(_)) => {}
            last => return matches!(last, Some(Part::End(_))),
        }
    }
    false
}

/// Searches the start of a compressed body, and returns whether that was all of it. Once there is
/// content to pass on, it waits no longer than `pause` for more.
async fn read_ahead(source: &mut Source, search: &mut Search, pause: Duration) -> bool {
    let end = Instant::now() + READ_AHEAD_TIMEOUT;
    let (Some(room), mut length) = (source.room.as_ref().map(|room| room.num_permits()), 0) else {
        return false;
    };
    while length <= room && !search.has_found_value() && !(pause.is_zero() && search.has_content())
    {
        let deadline = if search.has_content() { end.min(Instant::now() + pause) } else { end };
        let (searched, is_whole) = match source.peek(deadline).await {
            Some(Part::Data(data)) => {
                let data = data.clone();
                length += data.len();
                (search.push(data).await, false)
            }
            Some(Part::End(_)) => (search.finish(), true),
            Some(Part::Fault(_)) => break,
            None => {
                search.after_wait();
                break;
            }
        };
        match searched {
            Ok(()) if !is_whole => {}
            Ok(()) => return true,
            Err(fault) => {
                source.fail(fault);
                break;
            }
        }
    }
    false
}

/// A body whose length scrubbing may change. A short one gets its new length, and others none.
async fn with_new_length(
    head: &mut Parts,
    mut source: Source,
    decoder: Option<Decoder>,
    scrubber: Scrubber,
) -> Payload {
    let (had_length, room) = (head.headers.remove(CONTENT_LENGTH).is_some(), source.room.take());
    let mut payload = Payload::produced_by(Download::new(source, decoder, Some(scrubber)));
    if let Some(room) = room.filter(|_| had_length) {
        let _ = timeout(READ_AHEAD_TIMEOUT, payload.gather(room)).await;
        head.headers
            .extend(payload.size_hint().exact().map(|length| (CONTENT_LENGTH, length.into())));
    }
    payload
}

fn is_compressed_for_this_request(head: &Parts) -> bool {
    headers::has_token(&head.headers, "vary", "accept-encoding")
        && !head.headers.contains_key(LAST_MODIFIED)
}

fn is_part(head: &Parts) -> bool {
    head.status == StatusCode::PARTIAL_CONTENT
}

fn text(head: &Parts, name: HeaderName) -> &str {
    head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn strip_digests(headers: &mut HeaderMap) {
    headers::remove_where(headers, |name| DIGESTS.iter().any(|start| name.starts_with(start)));
}

fn unsearchable(what: &str) -> Failure {
    Failure::Upstream(format!("the response cannot be checked for secrets, as it has {what}"))
}

fn undecodable(error: io::Error) -> Fault {
    format!("the compressed response cannot be read: {error}").into()
}
