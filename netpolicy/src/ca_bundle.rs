//! The CA certificates that a run trusts.

use memchr::{memchr, memmem};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

/// A list of CA certificates, kept as normalised PEM text.
#[derive(Clone, Debug, Default)]
pub struct CaBundle {
    pem: String,
}

impl CaBundle {
    /// Adds the certificates of a PEM file, and returns how many there were. All else in the file
    /// is left out, because it may hold a private key and the sandbox can read the bundle.
    pub fn add(&mut self, file: &[u8]) -> usize {
        self.pem.reserve(file.len());
        let bodies = memmem::find_iter(file, BEGIN).filter_map(|at| {
            let rest = &file[at + BEGIN.len()..];
            let (body, after) = rest.split_at(memchr(b'-', rest)?);
            str::from_utf8(body).ok().filter(|_| after.starts_with(END.as_bytes()))
        });
        bodies.map(|body| self.push_certificate(body)).count()
    }

    /// Appends a certificate with plain line feeds and no indentation, because clients in the
    /// sandbox differ in what else they accept.
    fn push_certificate(&mut self, base64: &str) {
        let base64 = base64.trim_ascii();
        self.pem.extend([BEGIN, "\n"]);
        if is_normalised(base64) {
            self.pem.extend([base64, "\n"]);
        } else {
            self.pem.extend(base64.split_ascii_whitespace().flat_map(|line| [line, "\n"]));
        }
        self.pem.extend([END, "\n"]);
    }

    /// Whether a PEM file holds certificates, all of them usable.
    pub fn is_valid(file: &[u8]) -> bool {
        let mut bundle = Self::default();
        let count = bundle.add(file);
        count > 0 && bundle.store().len() == count
    }

    /// The bundle as the text of a PEM file.
    pub fn pem(&self) -> &str {
        &self.pem
    }

    /// The certificates that rustls can use.
    pub fn store(&self) -> RootCertStore {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(
            CertificateDer::pem_slice_iter(self.pem.as_bytes()).flatten(),
        );
        store
    }
}

/// True if single line feeds are the only white space in `text`. The loop has no early exit, so
/// that the compiler vectorises it.
fn is_normalised(text: &str) -> bool {
    let pairs = text.bytes().zip(text.bytes().skip(1));
    pairs.fold(true, |is_normalised, (byte, next)| {
        is_normalised & ((byte > b' ') | (byte == b'\n') & (next > b' '))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_endings_and_indentation_make_no_difference() {
        let pem = rcgen::generate_simple_self_signed(["a.test".to_owned()]).unwrap().cert.pem();
        for ending in ["\n", "\r\n", "\r", "\n\n", " \n    "] {
            let mut bundle = CaBundle::default();
            assert_eq!(bundle.add(pem.replace('\n', ending).as_bytes()), 1);
            assert_eq!(bundle.pem(), pem);
        }
    }
}
