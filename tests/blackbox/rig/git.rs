//! The `/git` route: serves the repositories under `~/git` through `git http-backend`.

use std::io::Write;
use std::process::{Command, Stdio};

use bytes::Bytes;
use http_body_util::BodyExt;
use http_body_util::channel::Sender;
use hyper::body::Incoming;
use hyper::header::HeaderName;
use hyper::{Request, Response, StatusCode};

use super::routes::Body;

/// Answers 401 unless the request has an `Authorization` header. Any value will do.
pub async fn serve(
    request: Request<Incoming>,
    mut response: Response<Body>,
    mut out: Sender<Bytes, std::io::Error>,
) -> Response<Body> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    if !head.headers.contains_key("authorization") {
        *response.status_mut() = StatusCode::UNAUTHORIZED;
        response.headers_mut().insert("www-authenticate", "Basic realm=git".parse().unwrap());
        return response;
    }
    let header = |name| head.headers.get(name).map_or("", |value| value.to_str().unwrap());
    let mut backend = Command::new("git");
    backend.arg("http-backend").current_dir("/").envs([
        ("GIT_CONFIG_GLOBAL", &*format!("{}/git/config", super::HOME)),
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("GIT_PROJECT_ROOT", super::HOME),
        ("PATH_INFO", head.uri.path()),
        ("QUERY_STRING", head.uri.query().unwrap_or_default()),
        ("REQUEST_METHOD", head.method.as_str()),
        ("CONTENT_TYPE", header("content-type")),
        ("REMOTE_USER", "tester"),
    ]);
    let mut backend = backend.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    backend.stdin.take().unwrap().write_all(&body).unwrap();
    let output = Bytes::from(backend.wait_with_output().unwrap().stdout);
    let end = output.windows(4).position(|window| window == b"\r\n\r\n").unwrap();
    for (name, value) in
        str::from_utf8(&output[..end]).unwrap().lines().filter_map(|line| line.split_once(": "))
    {
        response.headers_mut().insert(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
    }
    out.send_data(output.slice(end + 4..)).await.unwrap();
    response
}
