//! What a name says about its value.

use std::path::Path;

/// How likely a name is to hold a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Suspicion {
    /// Such as `map_key`. Only a value that a machine has drawn is a secret.
    Possible,
    /// Such as `token`, which may also be a word of a text or a piece in a game.
    Likely,
    /// Such as `password`.
    Certain,
}

use Suspicion::*;

const CERTAIN: &str = "password passwords passwd passphrase passcode credential credentials \
    authorization apikey apikeys apitoken accesskey accesstoken authkey authtoken secretkey \
    privatekey pgpassword";
const LIKELY: &str = "token secret secrets auth bearer cookie cookies cred creds dsn jwt pass pat \
    pw pwd webhook";
const POSSIBLE: &str = "key keys tokens sig signature session private";
/// Before `key`, `token` or `secret`, these leave no doubt.
const QUALIFIERS: &str = "api access account app auth aws bot client encryption github hf licence \
    license master openai private refresh secret signing ssh wandb";
/// Before `token`, these make it a language model's.
const OF_TEXTS: &str = "bos cls end eos mask next pad sep special start stop unk";
/// A name that ends in one of these is about a secret, and does not hold it.
const ABOUT: &str = "count dim dir env file folder len length method mode name path size type var";
const FILE_STEMS: &str = "envrc env netrc npmrc pypirc pgpass htpasswd keys";
const FILE_EXTENSIONS: &str = "env pem key p12 pfx jks keystore tfvars";

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known.eq_ignore_ascii_case(word))
}

/// Of `api_key2`, `API-KEY` or `apiKey`: `api` and `key`, in their own case.
fn words(name: &str) -> Vec<&str> {
    let (bytes, mut words, mut start) = (name.as_bytes(), vec![], 0);
    for at in 0..=bytes.len() {
        let is_letter = bytes.get(at).is_some_and(u8::is_ascii_alphabetic);
        let is_hump = is_letter
            && at > start
            && bytes[at].is_ascii_uppercase()
            && bytes[at - 1].is_ascii_lowercase();
        if !is_letter || is_hump {
            words.extend((start < at).then(|| &name[start..at]));
            start = at + usize::from(!is_letter);
        }
    }
    words
}

/// The last word counts most: `room_secret` is a secret, and `secret_room` is a room.
pub(super) fn suspicion(name: &str) -> Option<Suspicion> {
    let words = words(name);
    let last = words.len().checked_sub(1).filter(|&last| !is_among(ABOUT, words[last]))?;
    let of_word = |(at, word): (usize, &&str)| {
        let lists = [(CERTAIN, Certain), (LIKELY, Likely), (POSSIBLE, Possible)];
        let (_, alone) = lists.into_iter().find(|(list, _)| is_among(list, word))?;
        if at > 0 && is_among("token tokens", word) && is_among(OF_TEXTS, words[at - 1]) {
            return None;
        }
        let is_qualified = at > 0
            && is_among("key keys token tokens secret", word)
            && is_among(QUALIFIERS, words[at - 1]);
        Some(match (if is_qualified { Certain } else { alone }, at == last) {
            (whole, true) => whole,
            (Certain, false) => Likely,
            (_, false) => Possible,
        })
    };
    words.iter().enumerate().filter_map(of_word).max()
}

impl Suspicion {
    /// Whether `value` is a secret under a name like this.
    pub(super) fn holds_for(self, value: &str) -> bool {
        let is_path = ["/", "./", "~/"].iter().any(|start| value.starts_with(start));
        match self {
            Certain => !value.is_empty(),
            Likely => !is_ordinary(value) && !is_path,
            Possible => looks_generated(value) && !is_path,
        }
    }
}

/// A short word, a small number, a fraction, or a marker such as `<|endoftext|>`.
pub(super) fn is_ordinary(value: &str) -> bool {
    let is_fraction = value.contains('.') && value.parse::<f64>().is_ok();
    let is_marker = value.starts_with('<') && value.ends_with('>');
    is_marker
        || value.len() < 6
        || value.len() <= 8 && value.chars().all(char::is_alphabetic)
        || is_fraction
}

/// Long, without spaces, and with a stretch of letters and digits that no name would have.
pub(super) fn looks_generated(value: &str) -> bool {
    let is_mixed = |stretch: &str| {
        stretch.len() >= 12
            && stretch.trim_end_matches(|c: char| c.is_ascii_digit()).contains(char::is_numeric)
    };
    value.len() >= 16
        && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_+/=.".contains(&byte))
        && value.split(|c: char| !c.is_ascii_alphanumeric()).any(is_mixed)
}

/// Whether people keep secrets in a file of this name, such as `.envrc` or `conf/secrets.yaml`.
pub(crate) fn is_secret_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.split('.').find(|part| !part.is_empty()).unwrap_or_default();
    let folder = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    // `env.py` is an environment.
    is_among(FILE_STEMS, stem) && (stem != "env" || name.starts_with('.'))
        || name.split('.').skip(1).any(|extension| is_among(FILE_EXTENSIONS, extension))
        || name.starts_with("id_") && path.extension().is_none()
        || name.split('.').chain([&*folder]).any(|part| suspicion(part) >= Some(Likely))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_word_by_word() {
        for (names, expected) in [
            ("password DB_PASSWORD api_keys apiKey2 X-Api-Key HF_TOKEN credentials", Some(Certain)),
            ("token --auth env.kwargs.secret API_KEY_PROD db_pass", Some(Likely)),
            ("map_key max_tokens secret_room pass_reward", Some(Possible)),
            (
                "keyboard monkey author tokenizer passengers token_file password_length --eos-token",
                None,
            ),
        ] {
            names.split(' ').for_each(|name| assert_eq!(suspicion(name), expected, "{name}"));
        }
    }

    #[test]
    fn files_of_secrets_are_known_by_their_names() {
        let secret = ".envrc .env a/.env.local prod.env secrets.yaml conf/secrets/db.yaml keys.py \
                      id_rsa tls.pem aws-credentials.json app.secrets.toml";
        let others = "env.py envs/maze.py tokenizer.py secret_room.py config.yaml id_map.py";
        secret.split(' ').for_each(|name| assert!(is_secret_file(name.as_ref()), "{name}"));
        others.split(' ').for_each(|name| assert!(!is_secret_file(name.as_ref()), "{name}"));
    }
}
