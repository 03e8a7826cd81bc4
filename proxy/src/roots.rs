//! The certificates that an origin's own must lead to.

use std::sync::{Arc, OnceLock};

use memchr::{memchr, memmem};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

#[derive(Default)]
pub struct Roots {
    pem: String,
    /// Built on first use, as many runs open no TLS: for HTTP/1.1 alone, and with HTTP/2.
    configs: OnceLock<[Arc<ClientConfig>; 2]>,
}

impl Roots {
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
        let mut roots = Self::default();
        let count = roots.add(file);
        count > 0 && roots.store().len() == count
    }

    pub fn pem(&self) -> &str {
        &self.pem
    }

    pub(crate) fn client_config(&self, offer_http2: bool) -> Arc<ClientConfig> {
        let configs = self.configs.get_or_init(|| {
            let base = ClientConfig::builder_with_provider(crate::cryptography().into())
                .with_safe_default_protocol_versions()
                .expect("ring has cipher suites for the default versions")
                .with_root_certificates(self.store())
                .with_no_client_auth();
            [&["http/1.1"][..], &["h2", "http/1.1"]].map(|protocols| {
                let mut config = base.clone();
                config.alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
                Arc::new(config)
            })
        });
        configs[usize::from(offer_http2)].clone()
    }

    fn store(&self) -> RootCertStore {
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
        let pem = crate::Authority::new("test").unwrap().certificate_pem();
        for ending in ["\n", "\r\n", "\r", "\n\n", " \n    "] {
            let mut roots = Roots::default();
            assert_eq!(roots.add(pem.replace('\n', ending).as_bytes()), 1);
            assert_eq!(roots.pem(), pem);
        }
    }
}
