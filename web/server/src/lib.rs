//! The one HTTP server behind every local page: the lens, the form for keys, and the data door's
//! settings.
//!
//! A page brings its HTML and its `/api/` routes. [`PageServer`] listens on the loopback, keeps
//! every sandbox away from that port, and puts each request through the checks in [`guard`].

#![forbid(unsafe_code)]
#![deny(missing_docs)]

pub mod guard;
mod page;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use axum::Router;
use axum::response::Html;
use axum::routing::get;
use common::reserved::{self, Claim};
use http::header::CONTENT_SECURITY_POLICY;
use tokio::net::{TcpListener, TcpSocket};

use guard::Token;

pub use page::{Page, Parts};

/// A port on 127.0.0.1 that is ready to serve one page.
pub struct PageServer {
    listener: TcpListener,
    port: u16,
    /// Tells every sandbox's proxy to refuse connections to this port, for as long as it lives.
    claim: Claim,
}

/// Who may use a page.
pub enum Access {
    /// Only requests that carry this token, in the link or as a bearer token.
    Token(Box<Token>),
    /// Anybody may load the HTML. The page's `/api/` routes must then check tokens themselves.
    CheckedByRoutes,
}

impl PageServer {
    /// Listens on `port`, or on a free one if it is 0. Call it within a Tokio runtime.
    pub fn listen(port: u16) -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
        let port = socket.local_addr()?.port();
        // Claimed before listening, so that no sandbox can connect in between.
        let claim = reserved::claim(port)?;
        Ok(Self { listener: socket.listen(128)?, port, claim })
    }

    /// The port that the server listens on.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The page's URL, without a token.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/", self.port)
    }

    /// Serves `page` at `/`, beside the `api` routes, until `shutdown` completes.
    pub async fn serve(
        self,
        Page { html, policy }: Page,
        api: Router,
        access: Access,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<()> {
        let Self { listener, claim: _claim, .. } = self;
        let routes = api.route("/", get(([(CONTENT_SECURITY_POLICY, policy)], Html(html))));
        let routes = match access {
            Access::Token(token) => guard::require_token(routes, *token),
            Access::CheckedByRoutes => routes,
        };
        let service =
            guard::same_origin_only(routes).into_make_service_with_connect_info::<SocketAddr>();
        axum::serve(listener, service).with_graceful_shutdown(shutdown).await
    }
}
