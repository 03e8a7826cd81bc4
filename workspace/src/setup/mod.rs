//! Carries the user's set-up of an agent into a sandbox: instructions, skills, hooks, rules, plugins,
//! settings and conversations. Each preset says where its agent keeps these.
//!
//! | File | Its job |
//! |---|---|
//! | `shown.rs` | Mounts the files that the agent only reads. The mediator masks their tokens. |
//! | `named.rs` | Does the same for the scripts and imports that those files and the settings name |
//! | `settings.rs` | Chooses the settings that go into the private home |
//! | `copies.rs`, `conversations/` | Copy the files that the agent also writes into the private home |
//! | `masking.rs`, `project_keys.rs` | Take the tokens out of all that is copied |

mod conversations;
mod copies;
mod kinds;
mod masking;
mod named;
mod project_keys;
mod settings;
mod shown;

use policy::agent_servers::{AgentServer, Offer};
use policy::{AppliedPreset, RunSpec};

use crate::left_out::{LeftOut, Why};
use crate::view::View;
use shown::Shower;

pub(crate) use conversations::carry as carry_conversations;
pub(crate) use copies::carry as carry_copies;
pub(crate) use masking::Masking;
pub(crate) use shown::remove_stale_mount_points;

/// Shows the set-up of each agent that the run has a preset for. Call it after the policy's grants.
pub(crate) fn add(view: &mut View, spec: &RunSpec) {
    for applied in spec.policy().presets.iter().filter(|applied| is_agent(applied)) {
        let mut shower = Shower::new(view, spec, applied.preset);
        shower.show_listed();
        shower.show_instructions();
        let offers = applied.servers.iter().filter_map(|server| server.offer.as_ref().ok());
        for path in offers.flat_map(Offer::files_for_agent) {
            shower.show(path);
        }
        let settings = settings::choose(&mut shower, applied);
        shower
            .left_out
            .extend(applied.servers.iter().filter_map(|server| missing_server(applied, server)));
        let setup = shower.finish(settings);
        view.setups.push(setup);
    }
}

fn is_agent(applied: &AppliedPreset) -> bool {
    !applied.preset.show.is_empty()
}

fn missing_server(
    applied: &AppliedPreset,
    AgentServer { name, file, offer }: &AgentServer,
) -> Option<LeftOut> {
    let why = match offer {
        Ok(offer) if offer.consent.is_accepted() == Some(true) => return None,
        Ok(_) => Why::ServerNotAccepted { agent: applied.preset.name, name: name.clone() },
        Err(cause) => Why::ServerUnusable(cause.clone()),
    };
    Some(LeftOut::setting(&format!("the MCP server {name}"), file, why))
}
