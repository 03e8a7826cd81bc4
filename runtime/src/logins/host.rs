//! Answers the requests for `login.sandbox.internal`.

use std::sync::Arc;

use approvals::RunContext;
use bytes::Bytes;
use gateway::BoxFuture;
use http::{Method, Request, Response, StatusCode};
use lens::Actor;
use policy::RunSpec;
use proxy::{BodyError, InsideSockets, InternalHost, Reply};

use super::browser::Browser;
use super::metadata;
use super::shim::OPEN_PATH;

pub struct LoginHost {
    spec: Arc<RunSpec>,
    context: Arc<RunContext>,
    browser: Browser,
}

impl LoginHost {
    pub fn new(
        spec: Arc<RunSpec>,
        context: Arc<RunContext>,
        inside: InsideSockets,
        is_unattended: bool,
    ) -> Arc<Self> {
        let browser = Browser::new(spec.policy(), context.clone(), inside, is_unattended);
        Arc::new(Self { spec, context, browser })
    }
}

impl InternalHost for LoginHost {
    fn answer(
        self: Arc<Self>,
        request: Request<Result<Bytes, BodyError>>,
        caller: Actor,
    ) -> BoxFuture<'static, Response<Reply>> {
        Box::pin(async move {
            let response = match (request.method(), request.uri().path(), request.body()) {
                (&Method::POST, OPEN_PATH, Ok(url)) => {
                    match self.browser.open(&String::from_utf8_lossy(url), caller).await {
                        Ok(()) => Response::default(),
                        Err(refusal) => failure(
                            StatusCode::FORBIDDEN,
                            format!("did not open the page: {refusal}"),
                        ),
                    }
                }
                (&Method::GET, path, _) => {
                    metadata::answer(self.spec.policy(), &self.context.vault, path)
                        .unwrap_or_else(not_found)
                }
                _ => not_found(),
            };
            response.map(|body| Reply::Whole(body.into()))
        })
    }
}

fn not_found() -> Response<String> {
    failure(StatusCode::NOT_FOUND, String::new())
}

fn failure(status: StatusCode, text: String) -> Response<String> {
    let mut response = Response::new(text);
    *response.status_mut() = status;
    response
}
