//! The Assignment header: the fields at the top of a prompt that name its role, plan and task.

use serde::{Deserialize, Deserializer, Serialize};
use smol_str::SmolStr;

use crate::{ids::checked_id, text::Role};

/// What a prompt's header says. Oversized values are left out.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Assignment {
    /// From `Execute as`.
    pub role: Role,
    /// From `Plan Path`, else `SDD dir`, else `plan_id`.
    pub plan_id: Option<SmolStr>,
    /// `T4` for a body whose first numbered task heading is `## Task 4`.
    pub task_id: Option<SmolStr>,
    /// From `Task category`.
    pub task_category: Option<SmolStr>,
    /// Whether the header says `Enforcement: hard`.
    pub hard: bool,
}

impl Assignment {
    /// Reads the header of `prompt`, if it has one.
    pub fn parse(prompt: &str) -> Option<Self> {
        let prompt = prompt.trim_start_matches('\u{feff}');
        let (header, body) = prompt.split_at(header_len(prompt));
        if !header.lines().any(marks_assignment) {
            return None;
        }
        let mut fields = Fields::default();
        header.lines().filter_map(Field::parse).for_each(|field| fields.note(field));
        Some(Self {
            role: fields.role.map_or_default(|raw| Role::new(unquoted(raw))),
            plan_id: fields.plan().and_then(bounded),
            task_id: body.lines().find_map(task_number).and_then(|n| bounded(&format!("T{n}"))),
            task_category: fields.category.map(unquoted).and_then(bounded),
            hard: fields.enforcement.is_some_and(|raw| unquoted(raw) == "hard"),
        })
    }
}

pub(super) fn from_prompt<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<Box<Assignment>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a prompt is a string")]
    enum Form {
        Prompt(String),
        Parsed(Assignment),
    }
    let assignment = Option::deserialize(from)?.and_then(|form| match form {
        Form::Prompt(prompt) => Assignment::parse(&prompt),
        Form::Parsed(assignment) => Some(assignment),
    });
    Ok(assignment.map(Box::new))
}

const BLANKS: [char; 2] = [' ', '\t'];

fn bounded(value: &str) -> Option<SmolStr> {
    checked_id(value, "field").ok()
}

fn unquoted(value: &str) -> &str {
    value.trim_matches('`')
}

/// The level and text of a heading that starts in column 0.
fn heading(line: &str) -> Option<(usize, &str)> {
    let text = line.trim_start_matches('#');
    let level = line.len() - text.len();
    ((1..=6).contains(&level) && text.starts_with(BLANKS)).then(|| (level, text.trim()))
}

fn ends_word(rest: &str) -> bool {
    !rest.starts_with(|letter: char| letter.is_ascii_alphanumeric() || letter == '_')
}

fn header_len(prompt: &str) -> usize {
    let (mut len, mut leading) = (0, true);
    for line in prompt.split_inclusive('\n') {
        let text = line.trim_end();
        let is_rule = text.len() >= 3 && text.bytes().all(|byte| byte == b'-');
        let (level, title) = heading(line).unwrap_or_default();
        // A title or rule above the first field opens the header; anywhere else it closes it.
        let closes = !leading && (is_rule || level == 1);
        if closes || title.strip_prefix("Task").is_some_and(ends_word) {
            break;
        }
        leading &= text.is_empty() || is_rule || level == 1;
        len += line.len();
    }
    len
}

fn without_bullet(line: &str) -> &str {
    let line = line.trim_start();
    let item = line.strip_prefix(['-', '*']).filter(|rest| rest.starts_with(BLANKS));
    item.map_or(line, str::trim_start)
}

fn without_stars(text: &str) -> &str {
    text.strip_prefix("**").or_else(|| text.strip_prefix('*')).unwrap_or(text)
}

fn marks_assignment(line: &str) -> bool {
    let field = without_stars(without_bullet(line));
    let has_value = |name| {
        let rest = field.strip_prefix(name).map(|rest| without_stars(rest).trim_start());
        rest.and_then(|rest| rest.strip_prefix(':')).is_some_and(|value| !value.trim().is_empty())
    };
    heading(line).is_some_and(|(_, title)| title == "Assignment")
        || ["Execute as", "Delegation", "Task category"].into_iter().any(has_value)
}

#[derive(Clone, Copy)]
struct Field<'a> {
    name: &'a str,
    bold: bool,
    value: &'a str,
}

impl<'a> Field<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (name, value) = without_bullet(line).split_once(':')?;
        let name = name.trim_end_matches(BLANKS);
        let bold_name = name.strip_circumfix("**", "**");
        Some(Self {
            name: bold_name.unwrap_or(name),
            bold: bold_name.is_some(),
            value: value.trim(),
        })
    }
}

/// Of a field that repeats, the last counts. For a plan it is the first, and a bold one before that.
#[derive(Default)]
struct Fields<'a> {
    role: Option<&'a str>,
    category: Option<&'a str>,
    enforcement: Option<&'a str>,
    plan_path: Option<Field<'a>>,
    sdd_dir: Option<Field<'a>>,
    plan_id: Option<Field<'a>>,
}

impl<'a> Fields<'a> {
    fn note(&mut self, field: Field<'a>) {
        let offer = |kept: &mut Option<Field<'a>>| {
            *kept = kept.filter(|kept| kept.bold || !field.bold).or(Some(field));
        };
        match field.name {
            "Execute as" => self.role = Some(field.value),
            "Task category" => self.category = Some(field.value),
            "Enforcement" => self.enforcement = Some(field.value),
            "Plan Path" => offer(&mut self.plan_path),
            "SDD dir" => offer(&mut self.sdd_dir),
            "plan_id" => offer(&mut self.plan_id),
            _ => {}
        }
    }

    fn plan(&self) -> Option<&'a str> {
        let usable = |value: &&str| {
            !["", "n/a", "na", "none"].iter().any(|word| value.eq_ignore_ascii_case(word))
        };
        let basename = |field: Option<Field<'a>>| {
            let path = field?.value.split_whitespace().next().map(unquoted).filter(usable)?;
            path.rsplit(['/', '\\']).find(|part| !part.is_empty())
        };
        basename(self.plan_path)
            .map(|file| file.trim_suffix(".md"))
            .or_else(|| basename(self.sdd_dir))
            .or_else(|| self.plan_id.map(|field| unquoted(field.value)))
            .filter(usable)
    }
}

fn task_number(line: &str) -> Option<&str> {
    let (_, title) = heading(line).filter(|(level, _)| *level == 2)?;
    let number = title.strip_prefix("Task").filter(|rest| rest.starts_with(BLANKS))?.trim_start();
    let (digits, rest) = number.split_at(number.bytes().take_while(u8::is_ascii_digit).count());
    (!digits.is_empty() && ends_word(rest)).then_some(digits)
}
