//! A whole policy as one C99 header: raw observations in, actions in the environment's units out.

mod actions;
mod elementwise;
mod layers;
mod network;
mod places;
mod scratch;
mod source;
mod vectors;

use std::collections::HashSet;
use std::fmt::Write;

use super::Policy;
use super::input::Input;
use crate::Result;
use crate::env::Form;
use crate::env::flat::ColumnKind;
use crate::math::distribution::MASKED_LOGIT;
use crate::terminal::grouped;
use source::{Pointer, Source, for_comment, for_name, literal};
use vectors::Vectors;

/// How far the self-test lets a number be off, as a share of half the distance between its bounds.
const TOLERANCE: f32 = 1e-4;

/// gcc and clang would drop the test for a NaN, and a broken sensor could then give any action.
const NEEDS_NAN: &str = "#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__\n\
    #error \"This policy has to see NaN. Add -fno-finite-math-only after -ffast-math or -Ofast.\"\n#endif\n";

pub(crate) struct Header {
    pub text: String,
    /// What its names start with.
    pub prefix: String,
    /// Of its constants, without the test vectors.
    pub flash_bytes: usize,
    /// Of one call's arrays, and any state.
    pub ram_bytes: usize,
}

/// The header for a file with this `stem`. `metadata` goes into its first comment.
pub(crate) fn export(policy: &Policy, stem: &str, metadata: &[(&str, String)]) -> Result<Header> {
    let input = Input::of(&policy.model);
    let vectors = vectors::make(policy, &input)?;
    let mut printer = Printer::new(policy, input);
    let (network, scratch) = printer.network();
    let (act, logits) = printer.act();
    let (flash_bytes, tables) =
        (printer.source.table_bytes, std::mem::take(&mut printer.source.tables));
    let self_test = printer.self_test(&vectors, &logits);
    let ram_bytes = size_of::<f32>() * (scratch + printer.head + printer.state_floats());

    let mut about = String::new();
    for (key, value) in metadata {
        let _ = writeln!(about, " *   {key}: {}", for_comment(value));
    }
    let [flash, ram] = [flash_bytes, ram_bytes].map(|bytes| grouped(bytes as u64));
    let (interface, functions) = (printer.interface(), include_str!("functions.h"));
    let text = format!(
        "/* A policy, exported by rlkit {}. It is C99, allocates nothing, and needs only math.h.\n *\n{about} *\n \
         * Its constants take {flash} bytes of flash, and it needs {ram} bytes of RAM.\n */\n\
         #ifndef @_RLKIT_H\n#define @_RLKIT_H\n\n#include <math.h>\n\n{NEEDS_NAN}\n{interface}\n{tables}\n{functions}\n{network}\n{act}\n\
         {self_test}\n#endif\n",
        env!("CARGO_PKG_VERSION"),
    );
    let name = for_name(stem);
    let prefix = if name.starts_with(char::is_alphabetic) {
        name
    } else {
        for_name(&format!("policy {name}"))
    };
    let text = text.replace('$', &prefix).replace('@', &prefix.to_uppercase());
    Ok(Header { text, prefix, flash_bytes, ram_bytes })
}

struct Printer<'a> {
    policy: &'a Policy,
    input: Input<'a>,
    source: Source,
    /// The lengths of its arrays: the network's output, an LSTM's state, and a frame stack if it has one.
    head: usize,
    memory: usize,
    frames: usize,
}

impl<'a> Printer<'a> {
    fn new(policy: &'a Policy, input: Input<'a>) -> Self {
        let (network, memory) = (&policy.model.network, policy.model.memory_width(false));
        let head = network.nodes[network.output("head").expect("a policy has one")].width();
        let frames = Some(network.frame_stack.frames).filter(|&frames| frames > 1).unwrap_or(0)
            * input.width;
        Self { policy, input, source: Source::default(), head, memory, frames }
    }

    fn state_floats(&self) -> usize {
        self.memory + self.frames + usize::from(self.frames > 0)
    }

    /// This, if it has a state.
    fn with_state(&self, text: &'static str) -> &'static str {
        if self.state_floats() > 0 { text } else { "" }
    }

    /// This, if it has masks.
    fn with_mask(&self, text: &'static str) -> &'static str {
        if self.policy.model.spec.masked { text } else { "" }
    }

    fn signature(&self) -> String {
        let (state, mask) =
            (self.with_state("$_state *state, "), self.with_mask("const unsigned char *mask, "));
        format!("@_API void $_act({state}const float *observation, {mask}float *action)")
    }

    /// What its user reads.
    fn interface(&self) -> String {
        let (spec, mut names) = (&self.policy.model.spec, HashSet::new());
        let mut text = String::new();
        let mut define = |kind: &str, entry: &str, start: usize, about: String| {
            let mut name = for_name(&format!("{kind} {entry}")).to_uppercase();
            while !names.insert(name.clone()) {
                name += &format!("_{start}");
            }
            format!("#define @_{name}_AT {start} /* {}: {about} */\n", for_comment(entry))
        };
        let _ = writeln!(text, "#define @_OBSERVATION_SIZE {}", self.input.width);
        for placed in &self.input.entries {
            let form = spec.forms.iter().find(|form| form.path.join(".") == placed.entry.name);
            let about = match form.filter(|form| !form.counts.is_empty()) {
                Some(Form { counts, starts, .. }) => {
                    format!("one-hot, among {counts:?} options from {starts:?} on")
                }
                None => format!("{:?}", placed.entry.shape),
            };
            text += &define("observation", &placed.entry.name, placed.start, about);
        }
        let _ = writeln!(text, "#define @_ACTION_SIZE {}", spec.action.distribution().width());
        let mut start = 0;
        for entry in &spec.action_entries {
            let about = match &entry.counts[..] {
                [] => format!("{:?}", entry.shape),
                counts => format!("among {counts:?} options from {:?} on", entry.starts),
            };
            text += &define("action", &entry.name(), start, about);
            start += entry.size();
        }
        if spec.masked {
            let _ = writeln!(text, "#define @_MASK_SIZE {}", spec.mask_width());
        }
        text += "\n/* Define this as nothing for functions that other files can link to. */\n\
                 #ifndef @_API\n#define @_API static inline\n#endif\n\n\
                 /* Define this as `static` to keep the network's array off the stack. No two calls may then overlap. */\n\
                 #ifndef @_SCRATCH\n#define @_SCRATCH\n#endif\n\n";
        if self.state_floats() > 0 {
            text += "/* What the policy remembers of an episode. */\ntypedef struct {\n";
            for (name, length) in [("memory", self.memory), ("frames", self.frames)]
                .into_iter()
                .filter(|part| part.1 > 0)
            {
                let _ = writeln!(text, "    float {name}[{length}];");
            }
            text += if self.frames > 0 { "    int has_frames;\n" } else { "" };
            text += "} $_state;\n\n/* Call it before each episode. */\n@_API void $_reset($_state *state);\n\n";
        }
        text += "/* The best action for one raw observation. If that has a NaN or an infinity, the action is all NaN.";
        text += self.with_mask("\n * `mask` is not zero for each option that is allowed. A null pointer allows them all.");
        text + &format!(
            " */\n{};\n\n/* Plays the test vectors, and counts the results that differ from rlkit's. */\n@_API int $_self_test(void);\n",
            self.signature()
        )
    }

    /// Gives the function, and the length of its array.
    fn network(&mut self) -> (String, usize) {
        let (width, older) = (self.input.width, self.frames.saturating_sub(self.input.width));
        if self.frames > 0 {
            let moved = format!(
                "state->has_frames && i < {older} ? state->frames[i + {width}] : observation[i % {width}]"
            );
            self.source.each(self.frames, format_args!("state->frames[i] = {moved};"));
            self.source.line("state->has_frames = 1;");
        }
        let frames = Pointer::to(if self.frames > 0 { "state->frames" } else { "observation" });
        let scratch = network::print(self.policy, &self.input, &frames, &mut self.source);
        let (state, body) = (self.with_state("$_state *state, "), self.source.take_body());
        let head =
            format!("static inline void $_network({state}const float *observation, float *head)");
        (format!("{head} {{\n    @_SCRATCH float s[{scratch}];\n{body}}}\n"), scratch)
    }

    /// Gives that function and any reset, and where a head's logits are.
    fn act(&mut self) -> (String, Pointer) {
        let (mut text, state) = (String::new(), self.with_state("state, "));
        if self.state_floats() > 0 {
            if self.memory > 0 {
                self.source.each(self.memory, "state->memory[i] = 0.0f;");
            }
            if self.frames > 0 {
                self.source.each(self.frames, "state->frames[i] = 0.0f;");
                self.source.line("state->has_frames = 0;");
            }
            text =
                format!("@_API void $_reset($_state *state) {{\n{}}}\n\n", self.source.take_body());
        }
        self.source.line(format_args!("float head[{}];", self.head));
        self.source.block("for (long k = 0; k < @_OBSERVATION_SIZE; k++)", |source| {
            source.line("if (isfinite(observation[k])) continue;");
            source.line("for (long i = 0; i < @_ACTION_SIZE; i++) action[i] = NAN;");
            source.line("return;");
        });
        self.source.line(format_args!("$_network({state}observation, head);"));
        let logits = actions::print(&self.policy.model, &mut self.source);
        (format!("{text}{} {{\n{}}}\n", self.signature(), self.source.take_body()), logits)
    }

    fn self_test(&mut self, vectors: &Vectors, logits: &Pointer) -> String {
        let (spec, options) = (&self.policy.model.spec, vectors.logits.len() / vectors.steps);
        let largest = vectors.actions.iter().fold(1.0, |largest, action| action.abs().max(largest));
        let tolerances =
            Vec::from_iter(spec.action_columns().iter().map(|column| match column.kind {
                ColumnKind::Number { low, high, .. } if !column.is_whole() => {
                    TOLERANCE * (high / 2.0 - low / 2.0).min(100.0 * largest)
                }
                _ => 0.0,
            }));
        let (state, mask) =
            (self.with_state("&state, "), self.with_mask("$_test_masks + step * @_MASK_SIZE, "));
        let (reset, source) = (self.with_state("$_reset(&state);"), &mut self.source);
        let tables = [
            ("observations", &vectors.observations),
            ("actions", &vectors.actions),
            ("tolerances", &tolerances),
            ("logits", &vectors.logits),
        ];
        for (name, values) in tables.into_iter().filter(|(_, values)| !values.is_empty()) {
            source.named_table(
                &format!("test_{name}"),
                "float",
                values.iter().map(|&value| literal(value)),
            );
        }
        if spec.masked {
            source.named_table(
                "test_masks",
                "unsigned char",
                vectors.masks.iter().map(|&flag| u8::from(flag).to_string()),
            );
        }
        source.line("int failures = 0;");
        if !reset.is_empty() {
            source.line("@_SCRATCH $_state state;");
        }
        let each_step = |source: &mut Source, statements: &[String]| {
            Some(reset)
                .filter(|reset| !reset.is_empty())
                .into_iter()
                .for_each(|reset| source.line(reset));
            source.loops(&[("step", vectors.steps)], |source| {
                statements.iter().for_each(|line| source.line(line))
            });
        };
        let observation = "$_test_observations + step * @_OBSERVATION_SIZE";
        each_step(source, &[
            "float action[@_ACTION_SIZE];".into(),
            format!("$_act({state}{observation}, {mask}action);"),
            "for (long i = 0; i < @_ACTION_SIZE; i++) {".into(),
            "    failures += !(fabsf(action[i] - $_test_actions[step * @_ACTION_SIZE + i]) <= $_test_tolerances[i]);".into(),
            "}".into(),
        ]);
        if options > 0 {
            let allowed = vectors.logits.iter().filter(|&&logit| logit != MASKED_LOGIT);
            let tolerance =
                literal(TOLERANCE * allowed.fold(0.01, |largest, logit| logit.abs().max(largest)));
            each_step(
                source,
                &[
                    format!("float head[{}];", self.head),
                    format!("$_network({state}{observation}, head);"),
                    format!("for (long i = 0; i < {options}; i++) {{"),
                    format!("    const float expected = $_test_logits[step * {options} + i];"),
                    format!(
                        "    failures += expected > {} && !(fabsf({} - expected) <= {tolerance});",
                        literal(MASKED_LOGIT),
                        logits.at("i")
                    ),
                    "}".into(),
                ],
            );
        }
        source.line("return failures;");
        format!(
            "{}\n@_API int $_self_test(void) {{\n{}}}\n",
            std::mem::take(&mut source.tables),
            source.take_body()
        )
    }
}
