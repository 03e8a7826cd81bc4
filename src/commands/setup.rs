//! `sandbox setup`: shows what an agent gets of the user's own set-up, and takes the user's answers about
//! their MCP servers.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use common::text::{comma_separated, escape, escape_path};
use policy::agent_servers::Offer;
use policy::trust::OnUntrusted;
use policy::{Flags, Project, RunSpec, check_rule, presets};
use workspace::{View, home};

use crate::cli::SetupOptions;
use crate::output::{say, warn};
use crate::trust;

/// A server's name, and what sandbox would do with it.
type Server<'a> = (&'a str, &'a Offer);

pub fn setup(options: &SetupOptions) -> Result<u8> {
    let SetupOptions { agent, policy, .. } = options;
    let agents = Vec::from_iter(presets::agents().map(|preset| preset.name));
    let agent = agent.as_ref().with_context(|| {
        format!("name an agent, as in `sandbox setup claude`; choose from {}", agents.join(", "))
    })?;
    let unknown = || {
        format!("sandbox knows no agent named {}; choose from {}", escape(agent), agents.join(", "))
    };
    let agent = agents.iter().find(|name| *name == agent).with_context(unknown)?;
    let flags = Flags { preset: vec![(*agent).into()], ..Flags::with_file(policy.clone()) };
    let project = Project::find()?;
    let compile = |on_untrusted| RunSpec::compile(project.clone(), flags.clone(), on_untrusted);
    decide(&compile(trust::WARN)?, agent, options)?;
    if !options.servers.is_empty() {
        return Ok(0);
    }
    let spec = compile(OnUntrusted::Warn(&|_| {}))?;
    let mut view = View::new(&spec)?;
    view.warnings.drain(..).for_each(warn);
    let overview = home::overview(&spec, &Arc::new(view), agent).with_context(unknown)?;
    overview.warnings.iter().for_each(warn);

    let settings = overview
        .settings
        .iter()
        .map(|(file, names)| format!("{}: {}", escape_path(file), escape(&comma_separated(names))));
    print_list(
        "Shown read-only, with tokens masked",
        overview.shown.iter().map(|path| escape_path(path)),
    )?;
    print_list("Settings that are copied at each start, with tokens masked", settings)?;
    let accepted =
        offers(&spec, agent).filter(|(_, offer)| offer.consent.is_accepted() == Some(true));
    print_list("MCP servers", accepted.map(|server| describe(server).replace('\n', "\n  ")))?;
    print_list("Left out", overview.left_out.iter().map(ToString::to_string))?;
    Ok(0)
}

/// Asks about the servers that the user has not answered for yet. Returns whether there were any.
pub fn ask_about_new_servers(spec: &RunSpec) -> io::Result<bool> {
    let mut has_asked = false;
    for preset in spec.policy().presets.iter().map(|applied| applied.preset) {
        let new = Vec::from_iter(
            offers(spec, preset.name).filter(|(_, offer)| offer.consent.is_accepted().is_none()),
        );
        if !new.is_empty() {
            let is_accepted = ask(&new, preset.name)?;
            let save = |(_, offer): &Server<'_>| {
                offer.consent.save(&spec.project().state, is_accepted, &[])
            };
            new.iter().try_for_each(save).map_err(io::Error::other)?;
            has_asked = true;
        }
    }
    Ok(has_asked)
}

fn decide(spec: &RunSpec, agent: &str, options: &SetupOptions) -> Result<()> {
    let SetupOptions { servers: names, yes, no, allow, .. } = options;
    let mut servers = Vec::from_iter(offers(spec, agent));
    for name in names {
        let offer =
            servers.iter().find(|(known, _)| known == name).map(|(_, offer)| offer).with_context(
                || {
                    format!(
                        "sandbox can offer no server named {}; `sandbox setup {agent}` lists them",
                        escape(name)
                    )
                },
            )?;
        ensure!(
            allow.is_empty() || offer.has_own_sandbox(),
            "{} has no sandbox of its own, so --allow does not apply; to let the agent reach a host, use `sandbox allow`",
            escape(name)
        );
    }
    allow.iter().try_for_each(|rule| check_rule(rule))?;
    servers.retain(|(name, offer)| match names.is_empty() {
        true => *no || offer.consent.is_accepted() != Some(true),
        false => names.iter().any(|wanted| wanted == name),
    });
    let is_accepted = match (*yes || !allow.is_empty(), no) {
        _ if servers.is_empty() => return Ok(()),
        (true, _) => true,
        (_, true) => false,
        _ if trust::can_ask() => ask(&servers, agent)?,
        _ if names.is_empty() => return Ok(()),
        _ => bail!("there is no terminal to ask at: add --yes or --no"),
    };
    for (name, offer) in servers {
        offer.consent.save(&spec.project().state, is_accepted, allow)?;
        say(format!(
            "{} {}, from the next run on",
            if is_accepted { "accepted" } else { "declined" },
            escape(name)
        ));
    }
    Ok(())
}

fn ask(servers: &[Server<'_>], agent: &str) -> io::Result<bool> {
    let list = Vec::from_iter(servers.iter().copied().map(describe)).join("\n");
    say(format!(
        "your settings for {agent} have these MCP servers. The agent could call all their tools, and each call is logged.\n\
         {list}\nyour answer is saved for all projects; to change it, or to decide on one alone: sandbox setup {agent} NAME"
    ));
    trust::confirm("Offer them to the agent? [y/N] ")
}

fn offers<'a>(spec: &'a RunSpec, agent: &'a str) -> impl Iterator<Item = Server<'a>> {
    let presets = spec.policy().presets.iter().filter(move |applied| applied.preset.name == agent);
    presets
        .flat_map(|applied| &applied.servers)
        .filter_map(|server| Some((&*server.name, server.offer.as_ref().ok()?)))
}

fn describe((name, offer): Server<'_>) -> String {
    format!("- {}: {}", escape(name), offer.to_string().replace('\n', "\n  "))
}

fn print_list(heading: &str, lines: impl Iterator<Item = String>) -> io::Result<()> {
    let lines = Vec::from_iter(lines);
    let text = if lines.is_empty() { "none".into() } else { lines.join("\n  ") };
    writeln!(io::stdout(), "{heading}:\n  {text}")
}
