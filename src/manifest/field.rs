//! Reads one value of the tree as text, a number, a command or a table, or says why it is not one.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::keys::{self, Key};
use super::yaml::{Entry, Mistake, Node, Place, Scalar, Value};
use super::{Command, TestNames, did_you_mean, units};

pub type Read<T> = Result<T, Mistake>;

const LONGEST_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

/// A value, and the key that it stands under.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub key: &'a str,
    pub node: &'a Node,
}

impl<'a> Field<'a> {
    /// A mistake whose message goes on from the key's name.
    pub fn wrong(self, what: impl Display) -> Mistake {
        Mistake::new(self.node.place, format!("`{}` {what}", self.key))
    }

    pub fn expected(self, what: impl Display) -> Mistake {
        let found = match &self.node.value {
            Value::Scalar(_, text) if text.is_empty() => "empty".into(),
            Value::Scalar(_, text) => format!("`{}`", text.chars().take(60).collect::<String>()),
            Value::List(_) | Value::Tests(_) => "a list".into(),
            Value::Map(_) => "a map".into(),
        };
        self.wrong(format!("must be {what}, not {found}"))
    }

    pub fn is_null(self) -> bool {
        matches!(self.node.value, Value::Scalar(Scalar::Null, _))
    }

    pub fn is_list(self) -> bool {
        matches!(self.node.value, Value::List(_))
    }

    pub fn is_map(self) -> bool {
        matches!(self.node.value, Value::Map(_))
    }

    /// Any scalar, as it was typed.
    pub fn raw(self) -> Read<&'a str> {
        match &self.node.value {
            Value::Scalar(_, text) if text.contains('\0') => Err(self.wrong("holds a NUL character")),
            Value::Scalar(_, text) => Ok(text),
            _ => {
                Err(self.expected("text").help("put text that holds `: ` or starts with a bracket in quotes"))
            }
        }
    }

    /// A scalar that is not blank.
    pub fn text(self) -> Read<String> {
        match self.raw()? {
            blank if blank.trim().is_empty() => Err(self.wrong("is empty")),
            text => Ok(text.into()),
        }
    }

    /// A scalar that is not blank, without the space around it.
    pub fn word(self) -> Read<String> {
        self.text().map(|text| text.trim().into())
    }

    /// The items of a list. Any other value is a list of one.
    pub fn items(self) -> impl Iterator<Item = Field<'a>> {
        let nodes = match &self.node.value {
            Value::List(items) => items.as_slice(),
            _ => std::slice::from_ref(self.node),
        };
        nodes.iter().map(move |node| Field { node, ..self })
    }

    pub fn each<T>(self, read: impl FnMut(Field<'a>) -> Read<T>) -> Read<Vec<T>> {
        let mut values: Vec<T> = self.items().map(read).collect::<Read<_>>()?;
        // Thousands of tasks each hold several short lists.
        values.shrink_to_fit();
        Ok(values)
    }

    pub fn test_names(self) -> Read<TestNames> {
        match &self.node.value {
            Value::Tests(names) => Ok(names.clone()),
            _ => Ok(self.each(Field::text)?.iter().map(String::as_str).collect()),
        }
    }

    /// The entries of a map whose keys are the user's own.
    pub fn entries(self) -> Read<impl Iterator<Item = Field<'a>>> {
        Ok(self.map()?.iter().map(|entry| Field { key: &entry.key, node: &entry.node }))
    }

    /// A map that holds none but `keys`.
    pub fn table(self, keys: &[Key]) -> Read<Table<'a>> {
        let entries = self.map()?;
        let known = |name: &str| keys.iter().any(|key| key.name == name);
        // `x-` keys are a place to define anchors.
        match entries.iter().find(|entry| !known(&entry.key) && !entry.key.starts_with("x-")) {
            Some(entry) => Err(Mistake::new(entry.key_place, format!("unknown key `{}`", entry.key))
                .help(keys::advice(&entry.key, keys))),
            None => Ok(Table { place: self.node.place, entries, defaults: &[] }),
        }
    }

    fn map(self) -> Read<&'a [Entry]> {
        match &self.node.value {
            Value::Map(entries) => Ok(entries),
            Value::Scalar(Scalar::Null, _) => Ok(&[]),
            _ => Err(self.expected("a map of `key: value`")),
        }
    }

    fn parse<T>(self, what: impl Display, parse: impl FnOnce(&str) -> Option<T>) -> Read<T> {
        self.raw().ok().and_then(parse).ok_or_else(|| self.expected(what))
    }

    pub fn flag(self) -> Read<bool> {
        self.parse("`true` or `false`", |text| match text.trim().to_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => None,
        })
    }

    pub fn count(self) -> Read<u64> {
        self.parse("a whole number", units::count)
    }

    pub fn positive_count(self) -> Read<u64> {
        self.parse("a whole number above 0", |text| units::count(text).filter(|count| *count > 0))
    }

    pub fn count_in(self, range: RangeInclusive<u32>) -> Read<u32> {
        self.parse(format_args!("a whole number from {} to {}", range.start(), range.end()), |text| {
            units::count(text)?.try_into().ok().filter(|count| range.contains(count))
        })
    }

    pub fn positive_number(self) -> Read<f64> {
        self.parse("a number above 0", |text| units::number(text).filter(|number| *number > 0.0))
    }

    pub fn money(self) -> Read<f64> {
        self.parse("an amount such as 0.25", |text| units::number(text.trim().trim_start_matches('$')))
    }

    pub fn file_size(self) -> Read<u64> {
        self.parse("a size such as 5000 or 5KB", |text| units::size(text, 1000.0))
    }

    pub fn limit_size(self) -> Read<u64> {
        match self.parse("a size such as 512m or 2GiB", |text| units::size(text, 1024.0))? {
            bytes if bytes < 1 << 20 => {
                Err(self.wrong(format!("is only {bytes} bytes")).help("give a unit, as in 512m or 2GiB"))
            }
            bytes => Ok(bytes),
        }
    }

    pub fn duration(self) -> Read<Duration> {
        self.parse("a duration such as 90s, 10m or 1h 30m (above 0, at most a year)", |text| {
            units::duration(text).filter(|duration| !duration.is_zero() && *duration <= LONGEST_DURATION)
        })
    }

    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Read<T> {
        let typed = self.word()?;
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&typed));
        chosen.map(|(_, value)| *value).ok_or_else(|| {
            let names = || choices.iter().map(|(name, _)| *name);
            let mut mistake = self.expected(format!("one of {}", names().collect::<Vec<_>>().join(", ")));
            mistake.problem.help = did_you_mean(&typed, names());
            mistake
        })
    }

    /// A shell command, or a program and its arguments.
    pub fn command(self) -> Read<Command> {
        if !self.is_list() {
            return self.text().map(Command::Shell);
        }
        let arguments = self.each(|argument| argument.raw().map(String::from))?;
        match arguments.first().map(String::as_str) {
            None | Some("") => Err(self.wrong("is empty")),
            Some(program)
                if program.starts_with('-')
                    || (program.contains(' ') && !program.starts_with(['/', '.'])) =>
            {
                Err(self
                    .wrong(format!("is a list, so `{program}` would be the name of a program"))
                    .help("write one string: join commands with `&&`, and put `[ ... ]` in quotes"))
            }
            Some(_) => Ok(Command::Arguments(arguments)),
        }
    }

    pub fn web_address(self) -> Read<String> {
        let text = self.word()?;
        self.refuse_password(&text)?;
        match url::Url::parse(&text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(text),
            _ => Err(self.expected("an address that starts with http:// or https://")),
        }
    }

    pub fn refuse_password(self, address: &str) -> Read<()> {
        // Git hosts also take a token in place of the user's name.
        let secret = |url: url::Url| url.password().is_some() || url.username().len() >= 20;
        if url::Url::parse(address).is_ok_and(secret) {
            return Err(self
                .wrong("holds a password or token, which would be stored in the run folder")
                .help("use `key_env` for a model, and a credential helper or an SSH key for git"));
        }
        Ok(())
    }

    /// The name of a host variable. The value is never echoed: it may be the secret itself.
    pub fn variable(self) -> Read<String> {
        let text = self.word()?;
        let name = text.trim_start_matches(['$', '{']).trim_end_matches('}');
        let valid = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
        if !valid {
            return Err(self
                .wrong("takes the name of an environment variable, not its value")
                .help("export the value, and write the variable's name here"));
        }
        Ok(name.into())
    }

    /// Checks the name of a task, agent or model.
    pub fn name(self, name: &str) -> Read<String> {
        if name.trim().is_empty() || name.chars().count() > 250 || name.contains(char::is_control) {
            return Err(Mistake::new(self.node.place, "a name must be one line of 1 to 250 characters"));
        }
        Ok(name.trim().into())
    }
}

/// A map with known keys, and the defaults behind it.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    pub place: Place,
    entries: &'a [Entry],
    defaults: &'a [Entry],
}

impl<'a> Table<'a> {
    pub fn over(self, defaults: Option<Table<'a>>) -> Self {
        Self { defaults: defaults.map_or(&[], |defaults| defaults.entries), ..self }
    }

    /// The table without its defaults.
    pub fn own(self) -> Self {
        self.over(None)
    }

    /// A key with no value is absent, and hides its default.
    pub fn get(self, key: &str) -> Option<Field<'a>> {
        find(self.entries, key).or_else(|| find(self.defaults, key)).filter(|field| !field.is_null())
    }

    /// The default, then the table's own value: for keys that add up.
    pub fn layers(self, key: &str) -> impl Iterator<Item = Field<'a>> + use<'a> {
        [find(self.defaults, key), find(self.entries, key)].into_iter().flatten().filter(|f| !f.is_null())
    }

    pub fn optional<T>(self, key: &str, read: impl FnOnce(Field<'a>) -> Read<T>) -> Read<Option<T>> {
        self.get(key).map(read).transpose()
    }

    pub fn or_default<T: Default>(self, key: &str, read: impl FnOnce(Field<'a>) -> Read<T>) -> Read<T> {
        self.optional(key, read).map(Option::unwrap_or_default)
    }

    pub fn list<T>(self, key: &str, read: impl FnMut(Field<'a>) -> Read<T>) -> Read<Vec<T>> {
        self.or_default(key, |field| field.each(read))
    }

    pub fn required(self, key: &str, help: &str) -> Read<Field<'a>> {
        self.get(key).ok_or_else(|| Mistake::new(self.place, format!("`{key}` is missing")).help(help))
    }
}

fn find<'a>(entries: &'a [Entry], key: &str) -> Option<Field<'a>> {
    let entry = entries.iter().find(|entry| &*entry.key == key)?;
    Some(Field { key: &entry.key, node: &entry.node })
}
