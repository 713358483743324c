//! Users' text as text, in a table's cell.

use crate::terminal::one_line;

/// The accented letters that LaTeX's default font encoding cannot make.
const BEYOND_OT1: &str = "ÐðÞþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲųſ";
/// From α on. Omicron is an `o`.
const GREEK: &str = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi mathit{o} pi \
    rho varsigma sigma tau upsilon phi chi psi omega";

pub(super) fn markdown(text: &str) -> String {
    let characters = Vec::from_iter(one_line(text).chars());
    let is_word = |at: usize| characters.get(at).is_some_and(|c| c.is_alphanumeric());
    let spell = |(at, &c): (usize, &char)| {
        let is_markup = match c {
            // Inside a word it is no emphasis.
            '_' => !is_word(at.wrapping_sub(1)) || !is_word(at + 1),
            // GitHub makes links of bare addresses, and pictures of `:names:`.
            '.' => characters[..at].ends_with(&['w'; 3]),
            ':' => characters.get(at + 1) != Some(&' '),
            _ => r"\`*[]<>|&~$#@^".contains(c),
        };
        is_markup.then_some('\\').into_iter().chain([c])
    };
    characters.iter().enumerate().flat_map(spell).collect()
}

/// For any engine, without packages. A character that pdfLaTeX has no glyph for stays itself in XeLaTeX
/// and LuaLaTeX, and is otherwise shown by its number.
pub(super) fn latex(text: &str) -> String {
    let text = one_line(text);
    let spell = |(at, c): (usize, char)| match c {
        '#' | '$' | '%' | '&' | '_' | '{' | '}' => format!("\\{c}"),
        '\\' => r"\textbackslash{}".into(),
        '^' => r"\textasciicircum{}".into(),
        '~' => r"\textasciitilde{}".into(),
        '<' => r"\textless{}".into(),
        '>' => r"\textgreater{}".into(),
        '|' => r"\textbar{}".into(),
        '`' => r"\`{}".into(),
        // Babel makes it a command in some languages.
        '"' => r"\texttt{\char34}".into(),
        // After the `\\` that ends a row, these would be its arguments.
        '[' | '*' => format!("{{{c}}}"),
        // Pairs of these would join.
        '-' | '\'' | ',' if text[at + 1..].starts_with(c) => format!("{c}{{}}"),
        ' '..='~' | '×' | '±' | '…' | '–' | '—' => c.into(),
        'À'..='ſ' if !BEYOND_OT1.contains(c) => c.into(),
        'α'..='ω' => {
            format!("$\\{}$", GREEK.split(' ').nth(c as usize - 'α' as usize).unwrap_or_default())
        }
        _ => format!(r"\ifdefined\Umathcode {c}\else{{[U+{:04X}]}}\fi{{}}", u32::from(c)),
    };
    text.char_indices().map(spell).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn markup_is_escaped_and_plain_names_are_left_readable() {
        assert_eq!(super::markdown("max_grad=0.5, a|*b* _c_"), r"max_grad=0.5, a\|\*b\* \_c\_");
        assert_eq!(super::latex("[a_b] 5% -- λ ω"), r"{[}a\_b] 5\% -{}- $\lambda$ $\omega$");
    }
}
