//! Seeded properties of the readers: what was written comes back, and no damage makes one panic.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::perf_data::PipeWriter;
use super::{StackWeights, WeightedStack, imported};

fn any_stacks() -> impl Strategy<Value = Vec<WeightedStack>> {
    let name = "[g-z]{1,3}( [a-z0-9]{1,2}x|<[a-c], é>|\\(int\\)|::run|\\[3\\])?";
    let names_and_weight = (prop::collection::vec(name, 1..5), 1..1_000_000u32);
    prop::collection::vec(names_and_weight.prop_map(|(names, weight)| WeightedStack { names, weight }), 1..8)
}

fn summed(stacks: &[WeightedStack]) -> StackWeights {
    let mut weights = StackWeights::new();
    for stack in stacks {
        *weights.entry(stack.names.clone()).or_default() += i64::from(stack.weight);
    }
    weights
}

fn folded(stacks: &[WeightedStack]) -> String {
    stacks.iter().map(|stack| format!("{} {}\n", stack.names.join(";"), stack.weight)).collect()
}

fn perf_script(stacks: &[WeightedStack]) -> String {
    let mut text = String::new();
    for (index, stack) in stacks.iter().enumerate() {
        text += &format!("my app 7/8 [001] 5.{index:06}: {} cycles:u:\n", stack.weight);
        for name in stack.names.iter().rev() {
            text += &format!("\t  4005d0 {name}+0x1c (/usr/bin/my app)\n");
        }
        text += "\n";
    }
    text
}

fn speedscope(stacks: &[WeightedStack]) -> String {
    let names: Vec<_> = stacks.iter().flat_map(|stack| &stack.names).collect();
    let index_of = |name| names.iter().position(|known| *known == name);
    let frames: Vec<_> = names.iter().map(|name| json!({"name": name})).collect();
    let samples: Vec<Vec<_>> = stacks.iter().map(|stack| stack.names.iter().map(index_of).collect()).collect();
    let weights: Vec<_> = stacks.iter().map(|stack| stack.weight).collect();
    let profile = json!({"type": "sampled", "unit": "none", "samples": samples, "weights": weights});
    json!({"shared": {"frames": frames}, "profiles": [profile]}).to_string()
}

#[derive(Clone, Copy, Debug)]
enum Encoding {
    Utf8,
    Utf8WithMark,
    Utf16,
    Utf8WithoutLastBreak,
}

/// What editors, shells and downloads do to a text.
#[derive(Clone, Copy, Debug)]
struct SaveStyle {
    has_crlf: bool,
    encoding: Encoding,
    is_gzip: bool,
}

impl SaveStyle {
    fn any() -> impl Strategy<Value = SaveStyle> {
        let encodings = vec![Encoding::Utf8, Encoding::Utf8WithMark, Encoding::Utf16, Encoding::Utf8WithoutLastBreak];
        let choices = (any::<bool>(), prop::sample::select(encodings), any::<bool>());
        choices.prop_map(|(has_crlf, encoding, is_gzip)| SaveStyle { has_crlf, encoding, is_gzip })
    }

    fn save(self, text: &str) -> Vec<u8> {
        let text = if self.has_crlf { text.replace('\n', "\r\n") } else { text.to_owned() };
        let bytes = match self.encoding {
            Encoding::Utf8 => text.into_bytes(),
            Encoding::Utf8WithMark => format!("\u{feff}{text}").into_bytes(),
            Encoding::Utf16 => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Encoding::Utf8WithoutLastBreak => text.trim_end().as_bytes().to_vec(),
        };
        if !self.is_gzip {
            return bytes;
        }
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&bytes).unwrap();
        encoder.finish().unwrap()
    }
}

fn config() -> ProptestConfig {
    ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn text_gives_the_same_stacks_however_it_was_saved(stacks in any_stacks(), style in SaveStyle::any()) {
        let texts = [
            format!("# recorded on day 3\n\n{}", folded(&stacks)),
            format!("# ====\n{}", perf_script(&stacks)),
            speedscope(&stacks),
        ];
        for text in texts {
            prop_assert_eq!(imported(&style.save(&text)), Ok(summed(&stacks)), "{}", text);
        }
    }

    #[test]
    fn perf_data_reads_the_same_in_either_byte_order(mut stacks in any_stacks()) {
        for stack in &mut stacks {
            stack.names.fill("[kernel]".to_owned());
        }
        for is_big_endian in [false, true] {
            prop_assert_eq!(imported(&PipeWriter::with_stacks(&stacks, is_big_endian)), Ok(summed(&stacks)));
        }
    }

    #[test]
    fn damage_gives_a_run_or_a_refusal_and_never_a_panic(
        stacks in any_stacks(),
        changes in prop::collection::vec(any::<(Index, u8)>(), 1..4),
        end in any::<Index>(),
    ) {
        let files = [
            folded(&stacks).into_bytes(),
            perf_script(&stacks).into_bytes(),
            speedscope(&stacks).into_bytes(),
            PipeWriter::with_stacks(&stacks, false),
        ];
        for file in files {
            let truncated = file[..end.index(file.len())].to_vec();
            let mut changed = file;
            for (index, byte) in &changes {
                *index.get_mut(&mut changed) = *byte;
            }
            for damaged in [truncated, changed] {
                if let Err(message) = imported(&damaged) {
                    prop_assert!(message.starts_with("cannot import it: "), "{}", message);
                }
            }
        }
    }
}
