//! Puts values in the place of placeholders, where their specs allow it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderValue, Uri};
use netpolicy::{Refusal, Request, Target};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use zeroize::Zeroizing;

use crate::scrub::Replacement;
use crate::{Name, Place, Scrubber, Spec, Value};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);
const COMPONENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// A token with a colon or a slash must reach a path as it would without the sandbox.
const PATH: &AsciiSet = &COMPONENT.remove(b'/').remove(b':').remove(b'@').remove(b'=').remove(b'+');
/// A shorter value turns up in ordinary text, so it is sought only in its own hosts' responses.
const DISTINCTIVE: usize = 8;

/// The secrets of one run.
#[derive(Default)]
pub struct Vault {
    secrets: Vec<(Spec, Value)>,
    /// Shared by its scrubbers.
    probed: Arc<AtomicBool>,
}

/// What became of a request's placeholders.
pub struct Swapped {
    pub swapped: Vec<String>,
    pub unswapped: Vec<String>,
    /// For the response, if the target is some secret's host.
    pub scrubber: Option<Scrubber>,
}

impl Vault {
    pub fn new(mut secrets: Vec<(Spec, Value)>) -> Self {
        // Where one name starts another, the longer must be tried first.
        secrets.sort_by_key(|(spec, _)| std::cmp::Reverse(spec.name.as_str().len()));
        Self { secrets, probed: Arc::default() }
    }

    pub fn concerns(&self, target: &Target) -> bool {
        self.secrets.iter().any(|(spec, _)| spec.is_for(target))
    }

    /// The secret whose value `text` holds.
    pub fn found_in(&self, text: &[u8]) -> Option<&Name> {
        let holds = |value: &str| text.windows(value.len()).any(|part| part == value.as_bytes());
        self.distinctive().find(|(_, value)| holds(value)).map(|(name, _)| name)
    }

    /// Takes values out of text that is about to be logged or shown.
    pub fn redact(&self, text: &mut String) {
        for (name, value) in self.distinctive() {
            if text.contains(value) {
                *text = text.replace(value, &name.placeholder());
            }
        }
    }

    /// `calls` are the ways in which a server could take the request. After a refusal, `request`
    /// may hold values and must be dropped.
    pub fn swap(
        &self,
        target: &Target,
        tls: bool,
        calls: &[Request<'_>],
        request: &mut Parts,
    ) -> Result<Swapped, Refusal> {
        let uri = request.uri.clone();
        let mut pass =
            Pass { vault: self, target, swapped: BTreeSet::new(), left: BTreeSet::new() };
        let mut replacements = Vec::new();
        for (name, value) in &mut request.headers {
            let place = Place::Header(name.clone());
            let basic = (name == AUTHORIZATION).then(|| pass.swap_basic(value, &place)).flatten();
            let swapped = match basic {
                Some((swapped, original)) => {
                    let header = format!("Basic {}", *swapped).into_bytes();
                    replacements.push((swapped, original));
                    Some(header)
                }
                None => pass.swap(value.as_bytes(), &place),
            };
            if let Some(swapped) = swapped {
                *value = HeaderValue::from_bytes(&swapped).map_err(unusable)?;
                value.set_sensitive(true);
            }
        }
        let path = pass.swap(uri.path().as_bytes(), &Place::Path);
        let query = uri.query().and_then(|query| pass.swap(query.as_bytes(), &Place::Query));
        if path.is_some() || query.is_some() {
            let mut text = path.unwrap_or(uri.path().into());
            if let Some(query) = query.or(uri.query().map(Into::into)) {
                text.extend([b'?'].into_iter().chain(query));
            }
            request.uri = Uri::try_from(text).map_err(unusable)?;
        }

        for (spec, value) in self.secrets.iter().filter(|(spec, _)| spec.is_for(target)) {
            if pass.swapped.contains(&spec.name) {
                calls.iter().try_for_each(|&call| approve(spec, target, tls, call))?;
            }
            replacements
                .extend(spellings(value.expose()).map(|text| (text, spec.name.placeholder())));
        }
        let scrubber =
            (!replacements.is_empty()).then(|| Scrubber::new(replacements, self.probed.clone()));
        let names = |names: BTreeSet<&Name>| names.iter().map(ToString::to_string).collect();
        let scrubber = scrubber.transpose().map_err(unusable)?;
        Ok(Swapped { swapped: names(pass.swapped), unswapped: names(pass.left), scrubber })
    }

    fn distinctive(&self) -> impl Iterator<Item = (&Name, &str)> {
        let all = self.secrets.iter().map(|(spec, value)| (&spec.name, value.expose()));
        all.filter(|(_, value)| value.len() >= DISTINCTIVE)
    }
}

fn approve(spec: &Spec, target: &Target, tls: bool, call: Request<'_>) -> Result<(), Refusal> {
    let name = &spec.name;
    if !tls && !spec.plaintext.iter().any(|pattern| pattern.matches(target)) {
        let remedy = format!(
            "use https, or permit it with plaintext = true or --secret {name}@http://{target}"
        );
        return Err(Refusal::new(format!("{name} is not sent over plain HTTP: {remedy}")));
    }
    match &spec.requests {
        Some(approved) if !approved.iter().any(|pattern| pattern.surely_matches(call)) => {
            Err(Refusal::new(format!("this request is not among the requests approved for {name}")))
        }
        _ => Ok(()),
    }
}

fn unusable<E>(_: E) -> Refusal {
    Refusal::new("the request is too long once its placeholders are swapped")
}

/// One request's way through the vault.
struct Pass<'a> {
    vault: &'a Vault,
    target: &'a Target,
    swapped: BTreeSet<&'a Name>,
    left: BTreeSet<&'a Name>,
}

impl Pass<'_> {
    /// The text with its placeholders swapped, if any was.
    fn swap(&mut self, text: &[u8], place: &Place) -> Option<Vec<u8>> {
        const PREFIXES: [&[u8]; 3] =
            [b"sandbox:resolve:env:", b"sandbox%3Aresolve%3Aenv%3A", b"sandbox%3aresolve%3aenv%3a"];
        let (mut output, mut done) = (Vec::new(), 0);
        for at in 0..text.len() {
            let Some(prefix) =
                PREFIXES.iter().find(|prefix| at >= done && text[at..].starts_with(prefix))
            else {
                continue;
            };
            let rest = &text[at + prefix.len()..];
            let named =
                |(spec, _): &&(Spec, Value)| rest.starts_with(spec.name.as_str().as_bytes());
            let Some((spec, value)) = self.vault.secrets.iter().find(named) else { continue };
            if !spec.is_for(self.target) || !spec.may_stand_in(place) {
                self.left.insert(&spec.name);
                continue;
            }
            let encoded = |set| utf8_percent_encode(value.expose(), set).flat_map(str::bytes);
            output.extend(&text[done..at]);
            match (place, prefix.contains(&b'%')) {
                (Place::Query, _) | (_, true) => output.extend(encoded(COMPONENT)),
                (Place::Path, false) => output.extend(encoded(PATH)),
                _ => output.extend(value.expose().as_bytes()),
            }
            done = at + prefix.len() + spec.name.as_str().len();
            self.swapped.insert(&spec.name);
        }
        (done > 0).then(|| [&output, &text[done..]].concat())
    }

    /// The encoded credentials after the swap and before it.
    fn swap_basic(&mut self, header: &HeaderValue, place: &Place) -> Option<Replacement> {
        let (scheme, original) = header.to_str().ok()?.split_once(' ')?;
        let original = scheme.eq_ignore_ascii_case("basic").then_some(original.trim())?;
        let mut credentials = Zeroizing::new(self.swap(&BASE64.decode(original).ok()?, place)?);
        // In https://$TOKEN@host, the client took the placeholder's own colon for the separator.
        if !credentials.contains(&b':') {
            credentials.push(b':');
        }
        Some((Zeroizing::new(BASE64.encode(&*credentials)), original.to_owned()))
    }
}

/// The forms in which a swap can have sent a value, and so in which a server may repeat it.
fn spellings(value: &str) -> impl Iterator<Item = Zeroizing<String>> {
    let mut all = BTreeSet::from([value.to_owned()]);
    all.extend([COMPONENT, PATH].map(|set| utf8_percent_encode(value, set).to_string()));
    // In base64 it has three, by its offset: the characters that depend on no byte around it.
    for offset in (0..3).filter(|_| value.len() >= DISTINCTIVE) {
        let encoded = Zeroizing::new(BASE64.encode([&[0; 2][..offset], value.as_bytes()].concat()));
        all.insert(encoded[(offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6].to_owned());
    }
    all.into_iter().map(Zeroizing::new)
}
