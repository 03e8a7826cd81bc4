//! Tells a client how its request is going.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::timeout;

use crate::outbox::Outbox;
use crate::protocol::notification;

const FIRST_SIGN: Duration = Duration::from_secs(1);
pub(crate) const SIGN_OF_LIFE: Duration = Duration::from_secs(5);
/// Progress must grow, and the server's own comes afterwards. A day of these steps stays under 0.02.
const STEP: f64 = 1.0 / (1 << 20) as f64;

pub(crate) struct Progress {
    token: Option<Value>,
    out: Outbox,
    /// How far our own signs of life have counted.
    waited: Option<f64>,
}

impl Progress {
    pub fn new(token: Option<Value>, out: Outbox) -> Self {
        Self { token, out, waited: None }
    }

    pub fn is_wanted(&self) -> bool {
        self.token.is_some()
    }

    /// Keeps a client from timing out while a person decides.
    pub async fn during<T>(&mut self, wait: impl Future<Output = T>) -> T {
        tokio::pin!(wait);
        loop {
            match timeout(self.waited.map_or(FIRST_SIGN, |_| SIGN_OF_LIFE), &mut wait).await {
                Ok(done) => return done,
                Err(_) => {
                    let progress = *self.waited.insert(self.waited.map_or(0.0, |own| own + STEP));
                    self.send(json!({"progress": progress, "message": "waiting for the user"}));
                }
            }
        }
    }

    /// Takes the `params` of a server's notification.
    pub fn pass(&self, params: &Value) {
        if params["progress"].as_f64() > self.waited {
            let mut own = json!({"progress": params["progress"]});
            for (key, fits) in
                [("total", params["total"].is_number()), ("message", params["message"].is_string())]
            {
                if fits {
                    own[key] = params[key].clone();
                }
            }
            self.send(own);
        }
    }

    fn send(&self, mut params: Value) {
        if let Some(token) = &self.token {
            params["progressToken"] = token.clone();
            self.out.notify(notification("notifications/progress", params));
        }
    }
}
