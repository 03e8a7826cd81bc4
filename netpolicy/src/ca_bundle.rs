//! The CA certificates that a run trusts.

use memchr::{memchr, memmem};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

/// A list of CA certificates, kept as tidy PEM text.
#[derive(Clone, Default)]
pub struct CaBundle {
    pem: String,
}

impl CaBundle {
    /// Takes the certificates of a PEM file and nothing else, since such a file may hold a private
    /// key too, and the bundle goes inside. Returns how many there were.
    pub fn add(&mut self, file: &[u8]) -> usize {
        self.pem.reserve(file.len());
        let bodies = memmem::find_iter(file, BEGIN).filter_map(|at| {
            let rest = &file[at + BEGIN.len()..];
            let (body, after) = rest.split_at(memchr(b'-', rest)?);
            str::from_utf8(body).ok().filter(|_| after.starts_with(END.as_bytes()))
        });
        // Clients inside differ in the line endings and indentation that they put up with.
        let add = |body: &str| {
            self.pem.extend([BEGIN, "\n"]);
            match is_tidy(body.trim_ascii()) {
                true => self.pem.extend([body.trim_ascii(), "\n"]),
                false => {
                    body.split_ascii_whitespace().for_each(|line| self.pem.extend([line, "\n"]))
                }
            }
            self.pem.extend([END, "\n"]);
        };
        bodies.map(add).count()
    }

    /// Whether a PEM file holds certificates, all of them usable.
    pub fn is_valid(file: &[u8]) -> bool {
        let mut bundle = Self::default();
        let count = bundle.add(file);
        count > 0 && bundle.store().len() == count
    }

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

/// Whether single line feeds are its only white space. With no early exit, this is vectorised.
fn is_tidy(text: &str) -> bool {
    let pairs = text.bytes().zip(text.bytes().skip(1));
    pairs.fold(true, |is_tidy, (byte, next)| {
        is_tidy & ((byte > b' ') | (byte == b'\n') & (next > b' '))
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
