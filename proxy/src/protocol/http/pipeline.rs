//! The path of one HTTP request to its origin, and of the response back. Read [`forward`] first.

use std::fs::File;
use std::sync::Arc;

use http::request::Parts;
use http::{Request, Response, Version};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use lens::{BlockReason, Journal, Network};
use netpolicy::{Grant, Policy, Rule};
use secrets::{Call, MaskedKey};

use super::request_body::RequestBody;
use super::session::{Scheme, Session};
use super::{refresh, request_head, response};
use crate::credentials;
use crate::decision::Permit;
use crate::error::{Failure, Refusal, RequestRefusal};
use crate::message::{Payload, Upload, headers};
use crate::upstream::{self, OutgoingRequest, Transport};

/// Takes a request through its phases. However it ends, that is in the log.
pub(super) async fn forward(
    session: &Arc<Session>,
    event: Network,
    request: Request<Upload>,
) -> Result<Response<Payload>, Failure> {
    let (head, upload) = request.into_parts();
    let mut request = PendingRequest::new(session, event, head);

    // Nothing leaves the machine in these phases, and each of them can refuse the request.
    let prepared = async {
        request.validate()?;
        request.read_tokens().await?;
        request.find_masked_keys().await;
        let grant = request.decide().await?;
        request.check_authority()?;
        request.refuse_masked_keys()?;
        let mut body = request.read_body(upload).await?;
        request.inspect(&mut body)?;
        request.swap_secrets(&mut body).await?;
        Ok((grant, body))
    };
    let (grant, body) = match prepared.await {
        Ok(prepared) => prepared,
        Err(refusal) => return Err(request.block(refusal).await),
    };

    // From here on, the request is in the log as Allowed.
    let (refresh_lock, whole) = (request.refresh_lock.take(), body.whole.clone());
    let (exchange, outgoing) = request.log_and_permit(grant, body)?;
    if let Some(lock) = refresh_lock {
        let request = (outgoing.head, outgoing.authority, whole.unwrap_or_default());
        let refreshed = Box::pin(refresh::exchange(
            session.context(),
            &exchange.permit,
            &exchange.call,
            request,
            lock,
        ))
        .await;
        return refreshed.inspect_err(|failure| exchange.permit.note_failure(failure));
    }
    drop(whole);
    let response = exchange.send(outgoing).await?;
    exchange.scrub_response(response).await
}

/// Logs a request on a refused connection as Blocked.
pub(super) async fn refuse(
    session: &Arc<Session>,
    event: Network,
    request: Request<Upload>,
    refusal: Refusal,
) -> Failure {
    let (head, _upload) = request.into_parts();
    let mut request = PendingRequest::new(session, event, head);
    request.find_masked_keys().await;
    request.block(refusal).await
}

/// A request that has not been logged yet.
struct PendingRequest<'a> {
    session: &'a Arc<Session>,
    head: Parts,
    /// The request's access to the vault.
    call: Call,
    /// The authority that the origin will be told. [`PendingRequest::check_authority`] sets it.
    authority: String,
    /// Set if the client asks for a WebSocket. It yields the client's stream after the upgrade.
    upgrade: Option<OnUpgrade>,
    /// The masked keys whose placeholders are in the head.
    masked_keys: Vec<Arc<MaskedKey>>,
    /// Set if the request spends a refresh token.
    refresh_lock: Option<File>,
    unlogged: UnloggedEvent<'a>,
}

/// A request that is logged as Allowed, and its response.
struct Exchange<'a> {
    session: &'a Arc<Session>,
    permit: Arc<Permit>,
    call: Call,
    upgrade: Option<OnUpgrade>,
}

/// The event of a pending request. hyper drops a request whose client leaves, and this then logs
/// the request as Blocked.
struct UnloggedEvent<'a> {
    journal: &'a Journal,
    event: Network,
    is_taken: bool,
    /// The rule that a person is asked to approve for this request, if one is.
    rule_to_ask_for: Option<Rule>,
}

impl<'a> PendingRequest<'a> {
    fn new(session: &'a Arc<Session>, event: Network, mut head: Parts) -> Self {
        let (context, target) = (session.context(), session.target());
        let upgrade =
            if headers::asks_for_websocket(&head) { head.extensions.remove() } else { None };
        let request_info = request_head::request_info(&head, Some(target.clone()), session.scheme);
        let call = session.destination.credentials(request_info);
        let rule_to_ask_for = context.policy.current().rule_to_ask_for(target);
        let unlogged =
            UnloggedEvent { journal: &context.journal, event, is_taken: false, rule_to_ask_for };
        Self {
            session,
            head,
            call,
            authority: String::new(),
            upgrade,
            masked_keys: Vec::new(),
            refresh_lock: None,
            unlogged,
        }
    }

    /// Phase 1: refuses a request that no rule could judge safely, such as a CONNECT.
    fn validate(&self) -> Result<(), RequestRefusal> {
        request_head::validate(&self.head, self.session.scheme)
    }

    /// Picks up the tokens that another run has stored. The command may have read their look-alikes from
    /// the private home.
    async fn read_tokens(&mut self) -> Result<(), Refusal> {
        let context = self.session.context();
        if self.call.host_has_secrets() && context.vault.has_stale_tokens() {
            context.read_tokens().await?;
            self.call.update_placeholders();
        }
        Ok(())
    }

    /// Looks for masked keys before the decision, so that a question or a refusal about the host can
    /// also say how to make them work.
    async fn find_masked_keys(&mut self) {
        self.masked_keys = self.call.masked_keys(&self.head);
        if !self.masked_keys.is_empty()
            && let Some(advisor) = self.session.context().key_advisor.get().cloned()
        {
            let (keys, target) = (self.masked_keys.clone(), self.session.target().clone());
            let tls = self.session.is_tls();
            let hint = tokio::task::spawn_blocking(move || advisor.hint(&keys, &target, tls));
            self.unlogged.event.hint = hint.await.ok().flatten();
        }
    }

    /// Phase 2: asks the policy, and then a person if the policy refuses and lets one be asked.
    async fn decide(&self) -> Result<Grant, Refusal> {
        let (approvals, target) = (&self.session.context().approvals, self.session.target());
        let judge = |policy: &Policy| request_head::decide(policy, target, &self.call);
        approvals.decide(target, &self.unlogged.event, self.head.uri.query(), judge).await
    }

    /// Phase 3: refuses a request that names another host than the one that was decided on.
    fn check_authority(&mut self) -> Result<(), RequestRefusal> {
        let named = headers::checked_authority(&self.head, self.session.target(), |name| {
            self.session.destination.is_named_by(name)
        })?;
        self.authority = named.unwrap_or_else(|| self.session.authority());
        Ok(())
    }

    /// The host would only reject a masked key's placeholder, and could not say why.
    fn refuse_masked_keys(&self) -> Result<(), secrets::Refusal> {
        self.masked_keys.first().map_or(Ok(()), |key| Err(secrets::Refusal::MaskedKey(key.clone())))
    }

    /// Phase 4: reads as much of the body as the next phases need. That is usually none of it.
    async fn read_body(&self, upload: Upload) -> Result<RequestBody, Refusal> {
        let memory = &self.session.context().body_memory;
        Ok(RequestBody::read(memory, &self.call, &self.head, upload).await?)
    }

    /// Phase 5: has the vault look at the request as the client made it. The vault refuses a real
    /// value for another host, a bad AWS signature, foreign credentials for an exclusive host, and a
    /// write of scrubbed content.
    fn inspect(&mut self, body: &mut RequestBody) -> Result<(), Refusal> {
        body.check_leaks(&self.call, &self.head).map_err(secrets::Refusal::from)?;
        self.call.check_credentials(&self.head, &self.authority, body.whole.as_deref())?;
        body.check_write_back(&mut self.call, &self.head)
    }

    /// Phase 6: cleans the head, and swaps placeholders for real values. A body that streams has
    /// its placeholders swapped later, as it is sent.
    async fn swap_secrets(&mut self, body: &mut RequestBody) -> Result<(), Refusal> {
        let Self { session, head, call, authority, refresh_lock, .. } = self;
        request_head::clean(head, call);
        // A dry run on a copy finds out which secrets are needed. It also finds any fault in the
        // request before that could cost a use of a secret.
        call.rewrite(&mut request_head::copy(head), authority, &mut body.whole.clone())?;
        if call.wants_secrets() {
            if call.is_refresh() {
                *refresh_lock = Box::pin(refresh::wait_for_turn(session.context(), call)).await?;
            }
            credentials::acquire(call).await?;
            call.rewrite(head, authority, &mut body.whole)?;
        }
        credentials::load_for_scrubbing(call).await;
        Ok(())
    }

    /// Phase 7: logs the request as Allowed, which yields the permit to send it.
    fn log_and_permit(
        self,
        grant: Grant,
        body: RequestBody,
    ) -> Result<(Exchange<'a>, OutgoingRequest), Refusal> {
        let transport = self.transport();
        let Self { session, mut head, call, authority, upgrade, unlogged, .. } = self;
        let mut event = unlogged.take(&call);
        let certificate =
            session.context().roots.certificate_for(session.target()).filter(|_| session.is_tls());
        event.secrets.extend(certificate.map(|certificate| certificate.name()));
        let permit = Arc::new(session.destination.permit(event, grant)?);
        let body = body.into_payload(&mut head, &call, permit.clone());
        let outgoing = OutgoingRequest {
            transport,
            authority,
            head,
            body,
            uses_limited_secret: call.uses_limited_secret(),
        };
        Ok((Exchange { session, permit, call, upgrade }, outgoing))
    }

    /// Logs the request as Blocked, with the secrets whose placeholders it carries.
    async fn block(self, refusal: Refusal) -> Failure {
        let Self { session, mut head, mut call, mut unlogged, .. } = self;
        // A secret would not help against a deny rule, or against a fault in the request.
        let can_help = refusal.suggestion().is_some()
            || matches!(refusal, Refusal::Secret(secrets::Refusal::MaskedKey(_)));
        unlogged.event.hint.take_if(|_| !can_help);
        let refusal = match unlogged.event.hint.clone() {
            Some(hint) => Refusal::WithHint { refusal: Box::new(refusal), hint },
            None => refusal,
        };
        // The request may have been refused before its placeholders were looked for.
        let _ = call.rewrite(&mut head, "", &mut None);
        session.context().journal.block(unlogged.take(&call), &refusal);
        credentials::record_refusal(&mut call, &refusal).await;
        match call.is_token_request() {
            true => Refusal::OfTokenRequest(Box::new(refusal)).into(),
            false => refusal.into(),
        }
    }

    fn transport(&self) -> Transport {
        match self.session.scheme {
            Scheme::Https if self.upgrade.is_some() => Transport::TlsHttp1,
            Scheme::Https => Transport::Tls,
            // Without ALPN, only the client can know that the origin speaks HTTP/2.
            Scheme::Http if self.head.version == Version::HTTP_2 => Transport::PlainHttp2,
            Scheme::Http => Transport::PlainHttp1,
        }
    }
}

impl Exchange<'_> {
    /// Phase 8: connects to the origin or reuses a connection, sends the request, and waits for the
    /// response's head.
    async fn send(&self, request: OutgoingRequest) -> Result<Response<Incoming>, Failure> {
        let (context, permit) = (self.session.context(), &self.permit);
        // This is what the log gets if hyper drops the request while it waits.
        permit.outcome().error = Some("the client left before the response came".into());
        let response = upstream::send(&context.pool, &context.deliveries, permit, request).await;
        permit.outcome().error = None;
        // A streamed body can be refused while it is sent.
        if let Some(refusal) = permit.stopped_by() {
            return Err(refusal.into());
        }
        response.inspect_err(|failure| permit.note_failure(failure))
    }

    /// Phase 9: takes the real values out of the response's head, and has its body scrubbed as it
    /// streams.
    async fn scrub_response(
        self,
        response: Response<Incoming>,
    ) -> Result<Response<Payload>, Failure> {
        let Self { session, permit, call, upgrade } = self;
        let scrubbed = response::for_client(session, &permit, call, response, upgrade).await;
        scrubbed.inspect_err(|failure| permit.note_failure(failure))
    }
}

impl UnloggedEvent<'_> {
    /// The event, with the secrets that `call` has found. The caller must log it.
    fn take(mut self, call: &Call) -> Network {
        self.is_taken = true;
        let event = std::mem::take(&mut self.event);
        Network { secrets: call.secret_names(), unswapped: call.unswapped(), ..event }
    }
}

impl Drop for UnloggedEvent<'_> {
    fn drop(&mut self) {
        if !self.is_taken {
            let refusal = match &self.rule_to_ask_for {
                Some(rule) => Refusal::ClientLeftUnanswered { suggestion: rule.to_string() },
                None => RequestRefusal::ClientLeft.into(),
            };
            self.journal.block(std::mem::take(&mut self.event), &refusal);
        }
    }
}
