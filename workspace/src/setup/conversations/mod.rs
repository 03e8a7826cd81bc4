//! Lets an agent resume a conversation that was begun outside, in this project.
//!
//! A conversation holds whatever the agent has read outside, such as a `.env` file. So it is copied only
//! when the command line asks to resume one, and its keys are masked. Nothing is copied back.

mod mask;
mod opencode;
mod place;

use std::path::PathBuf;
use std::sync::Arc;

use policy::presets::setup::Conversations;
use policy::presets::{Preset, agent_in};
use policy::{AppliedPreset, RunSpec};

use super::copies::Copier;
use super::masking::Masking;
use crate::agent_settings::SettingsError;
use crate::left_out::{LeftOut, Why};
use crate::view::View;
use place::Place;

/// How many are copied for the user to choose from.
const MAX_TO_CHOOSE: usize = 30;
/// An agent may pass over the newest file, as Codex does if a script has started it.
const MAX_FOR_LATEST: usize = 3;
const UUID_LEN: usize = 36;

/// What has become of the conversations.
#[derive(Default)]
pub(crate) struct Carried {
    /// The paths inside of the files that have just been written.
    pub copied: Vec<PathBuf>,
    pub left_out: Vec<LeftOut>,
}

/// Copies the conversations that the command line may resume. If it resumes none and `may_mention` is
/// set, the result says how to.
pub(crate) fn carry(
    spec: &RunSpec,
    view: &Arc<View>,
    applied: &AppliedPreset,
    masking: &Masking<'_>,
    may_mention: bool,
) -> Carried {
    let (project, preset) = (spec.project(), applied.preset);
    let Some(conversations) = &preset.conversations else { return Carried::default() };
    let arguments = arguments(spec, preset);
    let count = wanted_count(conversations, &arguments);
    let place = (count > 0 || may_mention)
        .then(|| Place::find(project, view, preset, conversations.layout));
    let Some(place) =
        place.flatten().filter(|place| view.is_private(&project.home.real.join(&place.from_home)))
    else {
        return Carried::default();
    };

    let (mut copier, mut copied) = (Copier::new(spec, view), Vec::new());
    let mut copy = || -> Result<(), SettingsError> {
        let id = arguments.iter().map(String::as_str).find(|word| count > 0 && is_id(word));
        let mut originals = place.list(project, id, count.max(1))?;
        if count == 0 {
            let why = Why::NotResumed(conversations.choose.first().map_or("", String::as_str));
            copier.left_out.extend(originals.first().map(|_| LeftOut::file(&place.on_host, why)));
            return Ok(());
        }
        originals.retain(|original| copier.is_due(original));
        if !originals.is_empty() {
            place.prepare(project, view)?;
            let masking = super::project_keys::with_project_keys(spec, view, masking)?;
            for original in &originals {
                copier.copy(original, |text| {
                    place.adapt(mask::mask(&masking, &original.from_home, &text), applied)
                });
                copied.push(view.home.join(&original.from_home));
            }
        }
        Ok(())
    };
    let failure =
        copy().err().map(|cause| LeftOut::file(&place.on_host, Why::NotCopied(cause.to_string())));
    Carried { copied, left_out: copier.finish().into_iter().chain(failure).collect() }
}

fn is_id(word: &str) -> bool {
    word.len() == UUID_LEN && word.matches('-').count() == 4 || word.starts_with("ses_")
}

/// The agent's arguments, with `--option=value` as two.
fn arguments(spec: &RunSpec, preset: &Preset) -> Vec<String> {
    let command = &spec.flags().command;
    let start = agent_in(command).filter(|(agent, _)| agent.name == preset.name);
    let words = start
        .into_iter()
        .flat_map(|(_, index)| &command[index + 1..])
        .filter_map(|word| word.to_str());
    words
        .flat_map(|word| word.splitn(if word.starts_with("--") { 2 } else { 1 }, '='))
        .map(Into::into)
        .collect()
}

fn wanted_count(
    Conversations { latest, choose, .. }: &Conversations,
    arguments: &[String],
) -> usize {
    let has = |options: &[String]| arguments.iter().any(|word| options.contains(word));
    match (has(latest), has(choose)) {
        (true, _) => MAX_FOR_LATEST,
        (false, true) => MAX_TO_CHOOSE,
        (false, false) => 0,
    }
}
