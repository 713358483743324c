//! Finding secrets inside a text: a command, an address, a config file or source code.

use std::ops::Range;

use super::name::{Suspicion, looks_generated, suspicion};

/// How the keys of some services start.
const PREFIXES: [&str; 17] = [
    "sk-",
    "sk_live_",
    "rk_live_",
    "hf_",
    "ghp_",
    "gho_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "wandb_v1_",
    "pypi-",
    "AKIA",
    "ASIA",
    "AIza",
    "eyJ",
];
/// Addresses whose rest is the secret.
const WEBHOOKS: [&str; 2] = ["hooks.slack.com/", "discord.com/api/webhooks/"];
const QUOTES: [char; 2] = ['"', '\''];
/// Of strings. The third is that of a string inside another, as in a notebook's file.
const DELIMITERS: [&str; 5] = ["\"\"\"", "'''", "\\\"", "\"", "'"];
/// No value is looked for further than this from its name, so the time stays linear.
const REACH: usize = 8 << 10;

/// What a bare word after `password =` is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Syntax {
    /// The value.
    Text,
    /// A variable, unless it is in a string or a comment.
    Code,
}

/// Where the secrets are. The ranges may overlap.
pub(super) fn find(text: &str, syntax: Syntax) -> Vec<Range<usize>> {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let mut found = vec![];
    for word in text.split(|c| !is_in_word(c)).filter(|word| word.len() > 1) {
        let Range { start, end } = range_in(text, word);
        let before = &text[text.ceil_char_boundary(start.saturating_sub(REACH))..start];
        let rest = &text[end..text.floor_char_boundary(end + REACH)];
        let mut parts = vec![];
        if is_key_of_a_service(word) {
            parts.push(word);
        } else if let Some(address) = rest.strip_prefix("://") {
            parts.extend(in_address(address));
        } else if word == "Bearer" {
            parts.extend(rest.strip_prefix(' ').map(bare_word).filter(|key| key.len() >= 8));
        } else if word.starts_with("KEY-----") && before.ends_with("PRIVATE ") {
            let is_first_line = before.rsplit("-----").next().is_some_and(|s| s.contains("BEGIN"));
            parts.extend(rest.split("-----END").next().filter(|_| is_first_line));
        } else if let Some(suspicion) = suspicion(word) {
            let line = before.rsplit('\n').next().unwrap_or_default();
            parts = Assignment { line, name: word, suspicion, syntax }.values(rest);
        }
        found
            .extend(parts.into_iter().filter(|part| is_filled_in(part)).map(|p| range_in(text, p)));
    }
    found
}

/// `part` is a slice of `text`.
fn range_in(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

/// Whether it is no placeholder, such as `${TOKEN}`, `{token}` or one of rlkit's own.
fn is_filled_in(value: &str) -> bool {
    let is_field = value.starts_with('{') && value.ends_with('}') && !value.contains([':', ',']);
    let is_variable = value.strip_prefix('$').is_some_and(|name| {
        name.starts_with(['{', '(']) || name.chars().all(|c| c.is_ascii_uppercase() || c == '_')
    });
    let is_blank =
        ["", "%s", "null", "None", "~", "true", "false", "True", "False"].contains(&value);
    !(is_field || is_variable || is_blank || value.starts_with(super::MARK))
}

fn is_key_of_a_service(word: &str) -> bool {
    let is_key = |rest: &str| {
        let is_capitals = rest.len() == 16 && rest.bytes().all(|byte| byte.is_ascii_uppercase());
        let is_letters = rest.len() >= 30 && rest.bytes().all(|byte| byte.is_ascii_alphabetic());
        looks_generated(rest) || is_capitals || is_letters
    };
    PREFIXES.iter().filter_map(|prefix| word.strip_prefix(prefix)).any(is_key)
}

/// After `://`: the password, or a key that stands in for the user.
fn in_address(text: &str) -> Option<&str> {
    let address = text.split(|c: char| c.is_whitespace() || QUOTES.contains(&c)).next()?;
    if let Some(rest) = WEBHOOKS.iter().find_map(|start| address.strip_prefix(start)) {
        return Some(rest);
    }
    let (login, _) = address.rsplit_once('@')?;
    match login.split_once(':') {
        // A port, and a path that has an `@`.
        Some((_, rest)) if rest.split_once('/').is_some_and(|(p, _)| p.parse::<u16>().is_ok()) => {
            None
        }
        Some((user, password)) => Some(password).filter(|_| !user.contains('/')),
        None => Some(login).filter(|login| login.len() >= 12 && !login.contains('/')),
    }
}

fn bare_word(text: &str) -> &str {
    let word = text.split(|c: char| c.is_whitespace() || "\"'&;,)]".contains(c)).next();
    let word = word.unwrap_or_default();
    if word.contains('{') { word } else { word.trim_end_matches('}') }
}

/// The inside of the string that `text` starts with, and what follows it.
fn quoted(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix(['r', 'b', 'f']).unwrap_or(text);
    let quote = DELIMITERS.into_iter().find(|quote| text.starts_with(quote))?;
    let inside = &text[quote.len()..];
    let mut letters = inside.char_indices();
    while let Some((at, letter)) = letters.next() {
        match letter {
            _ if inside[at..].starts_with(quote) => {
                return Some((&inside[..at], &inside[at + quote.len()..]));
            }
            '\\' => drop(letters.next()),
            '\n' if quote.len() < 3 => break,
            _ => {}
        }
    }
    None
}

/// The strings within the brackets that `text` starts with, apart from keys; and all that is in them.
fn bracketed(text: &str) -> Option<(Vec<&str>, &str)> {
    let (mut rest, mut depth, mut strings) = (text.strip_prefix(['[', '{', '('])?, 1, vec![]);
    while let Some(letter) = rest.chars().next() {
        if let Some((inside, after)) = quoted(rest) {
            strings.extend((!after.starts_with(':')).then_some(inside));
            rest = after;
            continue;
        }
        depth += i32::from("[{(".contains(letter)) - i32::from("]})".contains(letter));
        if depth == 0 {
            break;
        }
        rest = &rest[letter.len_utf8()..];
    }
    Some((strings, &text[1..text.len() - rest.len()]))
}

/// A suspect name, which a value may follow.
struct Assignment<'a> {
    /// What comes before it on its line.
    line: &'a str,
    name: &'a str,
    suspicion: Suspicion,
    syntax: Syntax,
}

impl Assignment<'_> {
    /// The secrets in what follows the name.
    fn values<'t>(&self, rest: &'t str) -> Vec<&'t str> {
        let is_quoted = self.line.ends_with(QUOTES) && rest.starts_with(QUOTES);
        let rest = if is_quoted { rest[1..].trim_start_matches(']') } else { rest };
        let (is_flag, next) = (self.name.starts_with("--"), rest.trim_start_matches(' '));
        let is_variable = is_quoted && !self.name.contains(char::is_lowercase);
        let this_line = next.lines().next().unwrap_or_default();
        let (after, ends_with_line) = match next.chars().next() {
            Some('=') if !next.starts_with("==") => (&next[1..], false),
            // A type may come first: `password: str = "..."`.
            Some(':') => match this_line.find(" = ").filter(|_| self.syntax == Syntax::Code) {
                Some(at) => (&next[at + 3..], false),
                None => (&next[1..], true),
            },
            // `["--password", "..."]`, argparse's `default=`, and `getenv("TOKEN", "...")`.
            Some(',') if is_flag || is_variable => {
                (&next[this_line.find("default=").map_or(1, |at| at + 8)..], false)
            }
            _ if is_flag && next.len() < rest.len() => (next, false),
            _ => return vec![],
        };
        let is_inside_text = !is_quoted && self.is_in_string_or_comment();
        let takes_bare = self.syntax == Syntax::Text || is_inside_text;
        let after = after.trim_start_matches([' ', '\t']);
        let mut values = match (quoted(after), bracketed(after)) {
            // In `"token=" + token` the quote closes a string.
            (Some(_), _) if is_inside_text && self.syntax == Syntax::Code => vec![],
            (Some((inside, _)), _) => vec![inside],
            (_, Some((_, items))) if self.syntax == Syntax::Text && !after.starts_with('(') => {
                items.split(',').map(|item| item.trim_matches([' ', '"', '\''])).collect()
            }
            (_, Some((strings, _))) if !is_inside_text => strings,
            _ if !takes_bare => {
                Vec::from_iter(Some(bare_word(after)).filter(|word| word.parse::<u64>().is_ok()))
            }
            _ if ends_with_line && !is_inside_text => self.yaml_values(after),
            _ => vec![bare_word(after)],
        };
        values.retain(|value| !value.starts_with("--") && self.suspicion.holds_for(value));
        values
    }

    fn is_in_string_or_comment(&self) -> bool {
        let is_open = |quote: &char| self.line.matches(*quote).count() % 2 == 1;
        self.line.contains('#') || QUOTES.iter().any(is_open)
    }

    /// The rest of the line, or the lines that are indented under it.
    fn yaml_values<'t>(&self, after: &'t str) -> Vec<&'t str> {
        let mut lines = after.lines();
        let first = lines.next().unwrap_or_default().split(" #").next().unwrap_or_default().trim();
        if self.line.contains('{') {
            return first.split([',', '}']).take(1).collect();
        } else if !first.trim_matches(['|', '>', '-', '+']).is_empty() {
            return vec![first];
        }
        let indent = |line: &str| line.len() - line.trim_start_matches([' ', '-']).len();
        let block = lines.take_while(|line| indent(line) > indent(self.line));
        block.map(|line| line.split_once(": ").map_or(&line[indent(line)..], |(_, v)| v)).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Each line has `X` for every secret.
    fn assert_found(syntax: Syntax, cases: &[&str]) {
        let secret = "hunter-2x";
        for case in cases {
            let text = case.replace('X', secret);
            let mut left = text.clone();
            for range in find(&text, syntax) {
                left.replace_range(range.clone(), &"#".repeat(range.len()));
            }
            assert_eq!(left, case.replace('X', &"#".repeat(secret.len())));
        }
    }

    #[test]
    fn secrets_are_found_in_commands_addresses_and_yaml() {
        assert_found(
            Syntax::Text,
            &[
                "redis://bob:X@host:6379/0 and ssh://git@host/a and http://host:80/@ada",
                "https://host/a?map=8&token=X&b=1",
                "Server=db;Password=X;User=ada",
                "sim --port 80 --password X --token=X",
                "env.kwargs.api_keys=[X, X]",
                r#"env.kwargs.args=["--password", "X", "--map", "large-one"]"#,
                "env.kwargs={password: X, map_key: large-one}",
                "export DB_PASSWORD='X' # and token: X",
                "a:\n  password: X  # old\n  api_keys:\n  - X\n  credentials:\n    value: X\n  b: 1",
                "curl -H 'Accept: Bearer X'",
                "https://hooks.slack.com/X",
                r#""source": ["API_KEY = \"X\"\n"], "password": "X""#,
                "password: ${PASSWORD}\ntoken: the\nmax_tokens: 100000\nuse_auth: true\n中: password",
            ],
        );
        assert_eq!(find("a sk-proj-Ab3dEf6hIj9lMn0pQr sk-learn", Syntax::Text), [2..28; 1]);
        let pem = "-----BEGIN PRIVATE KEY-----\nabc\n-----END PRIVATE KEY-----";
        assert_eq!(find(pem, Syntax::Text), [27..32; 1]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_gives_ranges_within_it(text in r#"(password|--token|API_KEY|a://|Bearer |default=| = |é|[-:=,@#"'\\ \n\[\]{}()x1|]){0,14}"#) {
            for syntax in [Syntax::Text, Syntax::Code] {
                prop_assert!(find(&text, syntax).into_iter().all(|range| text.get(range).is_some()));
            }
        }
    }

    #[test]
    fn in_code_only_literals_are_secrets() {
        assert_found(
            Syntax::Code,
            &[
                "API_KEY = 'X'; password: str = \"X\"  # password=X",
                r#"connect(password="X", token=args.token, url=f"https://a/?token={token}")"#,
                r#"os.environ["HF_TOKEN"] = "X"; os.getenv("HF_TOKEN", "X")"#,
                r#"parser.add_argument("--token", type=str, default="X")"#,
                r#"credentials = {"value": "X"}; url = "https://a/?token=" + token + "&b=1""#,
                "if password == other: self.password = password\ndef f(password: str): pass",
                "API_KEYS = [\n    'X',\n    'X',\n]\nmap_key = 'large-one'",
            ],
        );
    }
}
