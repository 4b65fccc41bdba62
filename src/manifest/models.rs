//! `models`, from a manifest or from a file of their own.

use std::path::Path;

use super::field::{Field, Read};
use super::{AgentKind, CheckKind, Env, EnvValue, Model, Plan, Price, did_you_mean, env, keys, paths, yaml};
use crate::error::{Problem, Result};

/// Query parameters that are known to hold no secret. Any other may.
const HARMLESS: &[&str] = &["api-version", "api_version", "version", "beta", "alt"];
/// Headers that say how a request is framed, which is the gateway's to do.
const FRAMING: &[&str] =
    &["content-length", "content-encoding", "transfer-encoding", "accept-encoding", "connection"];
/// The ends of the names of headers that hold a secret.
const SECRET_HEADERS: &[&str] = &["authorization", "key", "token", "secret", "cookie", "auth"];
const WITHHELD: &str = "[withheld]";

impl Model {
    /// Each key that can be had, after the name of the variable that gives it.
    pub fn keys(&self) -> Vec<(String, String)> {
        let read =
            |variable: &String| Some((variable.clone(), std::env::var(variable).ok()?.trim().to_string()));
        let mut keys: Vec<_> = self.key_env.iter().filter_map(read).collect();
        for value in self.headers.values() {
            if let EnvValue::From(variable) = value
                && let Some((variable, value)) = read(variable)
            {
                // An error may quote the token without its scheme.
                keys.extend(value.split_once(' ').map(|(_, token)| (variable.clone(), token.into())));
                keys.push((variable, value));
            }
        }
        for written in self.whole_url().map(|url| withhold(&url).1).unwrap_or_default() {
            let pair = format!("={written}");
            let decoded = url::form_urlencoded::parse(pair.as_bytes()).map(|(_, value)| value.into_owned());
            keys.extend(decoded.chain([written]).map(|value| (self.url_variable(), value)));
        }
        keys
    }

    /// The URL, with what a run folder or a bundle withheld from it.
    pub fn whole_url(&self) -> Result<String> {
        if !self.url.contains(WITHHELD) {
            return Ok(self.url.clone());
        }
        // The rest must be the same, or a bundle could have a key sent to a host of its choice.
        let fits = |url: &String| withhold(url).0 == self.url && !url.contains(WITHHELD);
        let (name, variable) = (&self.name, self.url_variable());
        std::env::var(&variable).ok().filter(fits).or_else(|| self.url_in_source().filter(fits)).ok_or_else(
            || {
                Problem::new(format!(
                    "part of the url of model `{name}` was not stored, as it may be a key: {}",
                    self.url
                ))
                .help(format!("export {variable} with the whole url"))
            },
        )
    }

    fn url_variable(&self) -> String {
        let name =
            self.name.to_ascii_uppercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        format!("VERIDIFF_URL_{name}")
    }

    fn url_in_source(&self) -> Option<String> {
        // Only this one value is read, so the rest of the file may have changed.
        let source = super::from_yaml(self.source.as_ref()?).ok()?;
        Some(source.get("models").unwrap_or(&source)[&self.name]["url"].as_str()?.trim().into())
    }
}

/// The URL without the values that may be secrets, and those values as they were written.
fn withhold(url: &str) -> (String, Vec<String>) {
    let mut values = Vec::new();
    let mut take = |value: &str| {
        values.push(value.to_string());
        WITHHELD
    };
    let (base, query) = url.split_once('?').map_or((url, None), |(base, query)| (base, Some(query)));
    let mut stored = base.to_string();
    if let Some((scheme, rest)) = base.split_once("://")
        && let Some((user, _)) = rest.split('/').next().and_then(|authority| authority.rsplit_once('@'))
    {
        stored = format!("{scheme}://{}{}", take(user), &rest[user.len()..]);
    }
    let parameters = query.into_iter().flat_map(|query| query.split('&'));
    for (place, parameter) in parameters.enumerate() {
        stored.push(if place == 0 { '?' } else { '&' });
        stored += &match parameter.split_once('=') {
            Some((name, _)) if HARMLESS.contains(&name.to_ascii_lowercase().as_str()) => parameter.into(),
            Some((name, value)) => format!("{name}={}", take(value)),
            None => take(parameter).into(),
        };
    }
    (stored, values)
}

pub(super) fn serialize_url<S: serde::Serializer>(url: &str, output: S) -> Result<S::Ok, S::Error> {
    output.serialize_str(&withhold(url).0)
}

/// Notes where the models were read, so that what is withheld from their URLs can be read there again.
pub(super) fn note_source(models: &mut [Model], file: &Path) {
    for model in
        models.iter_mut().filter(|model| model.source.is_none() && withhold(&model.url).0 != model.url)
    {
        model.source = std::path::absolute(file).ok();
    }
}

/// A file that holds `models:`, or just what would stand under it.
pub fn load_models(file: &Path) -> Result<Vec<Model>> {
    yaml::read(file, paths::read_text(file, 1)?, |node| {
        let root = Field { key: "models", node };
        let wrapped = root.entries()?.find(|entry| entry.key == "models");
        let mut models = read_all(wrapped.unwrap_or(root))?;
        note_source(&mut models, file);
        if models.is_empty() { Err(root.wrong("is empty")) } else { Ok(models) }
    })
}

/// For a plan that is already made, as a bundle's is. An agent that ran with every model still does.
pub fn replace_models(plan: &mut Plan, models: Vec<Model>) -> Result<()> {
    let names = |models: &[Model]| models.iter().map(|model| model.name.clone()).collect::<Vec<_>>();
    let before = names(&plan.models);
    for agent in &mut plan.agents {
        let scripted = matches!(agent.kind, AgentKind::Nop | AgentKind::Reference | AgentKind::Predictions);
        if agent.models == before && !(scripted && before.is_empty()) {
            agent.models = names(&models);
        }
    }
    plan.models = models;
    match used_models(plan).find(|name| !plan.models.iter().any(|model| model.name == **name)) {
        Some(name) => Err(Problem::new(format!("the plan uses model `{name}`, which --models lacks"))
            .help(format!("call one of that file's models `{name}`"))),
        None => Ok(()),
    }
}

/// The names of the models that agents run with or that reviews ask, with repeats.
pub fn used_models(plan: &Plan) -> impl Iterator<Item = &String> {
    let reviewers = plan.tasks.iter().flat_map(|task| &task.checks).filter_map(|check| match &check.kind {
        CheckKind::Review { model, .. } => Some(model),
        _ => None,
    });
    plan.agents.iter().flat_map(|agent| &agent.models).chain(reviewers)
}

/// A model that nothing uses needs no key.
pub fn drop_unused_models(plan: &mut Plan) {
    let used: std::collections::HashSet<String> = used_models(plan).cloned().collect();
    plan.models.retain(|model| used.contains(&model.name));
}

pub(super) fn read_all(field: Field) -> Read<Vec<Model>> {
    field.entries()?.map(|entry| read(entry).map_err(|mistake| mistake.within("model", entry.key))).collect()
}

/// The name of one of `models`.
pub(super) fn known(field: Field, models: &[Model]) -> Read<String> {
    let name = field.word()?;
    let names = || models.iter().map(|model| model.name.as_str());
    if names().any(|known| known == name) {
        return Ok(name);
    }
    let help = did_you_mean(&name, names()).unwrap_or_else(|| match models {
        [] => "define it under `models`".into(),
        _ => format!("the models are {}", names().collect::<Vec<_>>().join(", ")),
    });
    Err(field.wrong(format!("names the unknown model `{name}`")).help(help))
}

fn read(field: Field) -> Read<Model> {
    let table = field.table(keys::MODEL)?;
    let name = field.name(field.key)?;
    Ok(Model {
        url: address(table.required("url", "give the API's base address")?)?,
        protocol: table.or_default("protocol", |field| field.choice(keys::PROTOCOLS))?,
        model: table.optional("model", Field::word)?.unwrap_or_else(|| name.clone()),
        key_env: table.optional("key_env", Field::variable)?,
        headers: table.or_default("headers", headers)?,
        params: table.or_default("params", |field| {
            Ok(field.entries()?.map(|entry| (entry.key.into(), yaml::to_json(entry.node))).collect())
        })?,
        price: table.optional("price", price)?,
        concurrency: table.optional("concurrency", |field| field.count_in(1..=100_000))?,
        tools: table.optional("tools", Field::flag)?,
        context: table.optional("context", Field::positive_count)?,
        source: None,
        name,
    })
}

fn headers(field: Field) -> Read<Env> {
    let read = |entry: Field| {
        let (name, value) = (entry.key.to_ascii_lowercase(), env::value(entry)?);
        let is_name =
            !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it));
        match &value {
            _ if !is_name => Err(entry.wrong("is not the name of a header")),
            _ if FRAMING.contains(&name.as_str()) => {
                Err(entry.wrong("is a header that veridiff sets itself"))
            }
            EnvValue::Value(text) if looks_secret(&name, text) => Err(entry
                .wrong("looks like a secret, which would be stored with the run")
                .help("write `{from: VARIABLE}`")),
            EnvValue::Value(text) if text.contains(char::is_control) => Err(entry.wrong("must be one line")),
            _ => Ok((name, value)),
        }
    };
    field.entries()?.map(read).collect()
}

fn looks_secret(header: &str, value: &str) -> bool {
    let scheme = value.split_once(' ').map(|(scheme, _)| scheme.to_ascii_lowercase());
    SECRET_HEADERS.iter().any(|end| header.ends_with(end))
        || matches!(scheme.as_deref(), Some("bearer" | "basic"))
}

/// As `web_address`, whose complaint would repeat a key.
fn address(field: Field) -> Read<String> {
    let text = field.word()?;
    field.refuse_password(&text)?;
    let complaint =
        format!("must be an address that starts with http:// or https://, not `{}`", withhold(&text).0);
    field.web_address().map_err(|_| field.wrong(complaint))
}

fn price(field: Field) -> Read<Price> {
    let table = field.table(keys::PRICE)?;
    let rate = |key| table.required(key, "give `input` and `output`, per million tokens")?.money();
    let input = rate("input")?;
    Ok(Price {
        input,
        cached: table.optional("cached", Field::money)?.unwrap_or(input),
        output: rate("output")?,
        cache_write: table.optional("cache_write", Field::money)?,
        cache_write_1h: table.optional("cache_write_1h", Field::money)?,
    })
}
