//! The colours of the canvases, in light and dark. The page's own are in the frontend's style sheets.
//!
//! One colour has one meaning on a screen. `palette_tests` lists the colours that can meet.

use fathom_schemas::api::{CodeKind, Label};
use fathom_schemas::view::Colouring;
use fathom_schemas::waits::ThreadState;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Colour {
    pub rgb: u32,
    pub alpha: f32,
}

const fn rgb(rgb: u32) -> Colour {
    Colour { rgb, alpha: 1.0 }
}

impl Colour {
    pub fn with_alpha(self, alpha: f32) -> Colour {
        Colour { alpha, ..self }
    }

    /// This colour with `share` of `other` mixed in.
    pub fn mixed(self, other: Colour, share: f32) -> Colour {
        let channel = |shift: u32| {
            let own = (self.rgb >> shift & 0xff) as f32;
            let theirs = (other.rgb >> shift & 0xff) as f32;
            ((own + (theirs - own) * share).round() as u32) << shift
        };
        rgb(channel(16) | channel(8) | channel(0))
    }

    pub fn css(self) -> String {
        format!("#{:06x}{:02x}", self.rgb, (self.alpha * 255.0) as u8)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Palette {
    pub background: Colour,
    pub text: Colour,
    pub muted: Colour,
    pub line: Colour,
    /// Behind a thread's lifetime, and other quiet areas.
    pub faint: Colour,
    pub accent: Colour,
    /// A counter's value, and a box on the timeline whose colour says nothing.
    pub level: Colour,
    /// A box that the search matches.
    pub matched: Colour,
    /// The busiest cell of the heat map.
    pub heat: Colour,
    /// In a differential flame graph, code that only the new side has.
    pub added: Colour,
    /// In a differential flame graph, code that only the base has.
    pub removed: Colour,
    /// In the order of `ThreadState::ALL`. That of running is for code of any kind.
    pub states: [Colour; ThreadState::ALL.len()],
    /// The kinds of code, in the order of `CodeKind::ALL`.
    pub kinds: [Colour; CodeKind::ALL.len()],
    /// For tasks and commands on the timeline. They only tell apart the names that those boxes carry.
    pub(crate) boxes: [Colour; 4],
    /// In the order of `Execution::ALL`.
    pub(crate) languages: [Colour; 3],
    pub(crate) modules: [Colour; 9],
}

pub const LIGHT: Palette = Palette {
    background: rgb(0xffffff),
    text: rgb(0x1b2129),
    muted: rgb(0x5f6b7a),
    line: rgb(0xe1e5ea),
    faint: rgb(0xf0f3f6),
    accent: rgb(0x1f6fc5),
    level: rgb(0xc9dcef),
    matched: rgb(0xdd8ff5),
    heat: rgb(0x22456e),
    added: rgb(0xf08c80),
    removed: rgb(0x7fb2e8),
    states: [
        rgb(0x5f83a8),
        rgb(0x8a55c9),
        rgb(0x9db52c),
        rgb(0xde6156),
        rgb(0x2f5fd0),
        rgb(0x4f9e78),
        rgb(0xe2dbbc),
        rgb(0xe9edf1),
    ],
    kinds: [rgb(0xf7bd6e), rgb(0x8fd5da), rgb(0xaab8f2), rgb(0xeaaec6), rgb(0xc0c4ca)],
    boxes: [rgb(0xa9dcae), rgb(0xe3dd78), rgb(0xceb59a), rgb(0xdac5f4)],
    languages: [rgb(0xcdbca6), rgb(0xe1dd8a), rgb(0xf2b0ac)],
    modules: [
        rgb(0xf8c481),
        rgb(0xadc9e8),
        rgb(0xa3d6b9),
        rgb(0xf5afaa),
        rgb(0xcab7f3),
        rgb(0x92e0ea),
        rgb(0xdcda89),
        rgb(0xf0b3da),
        rgb(0xcfbba5),
    ],
};

pub const DARK: Palette = Palette {
    background: rgb(0x15191f),
    text: rgb(0xe6eaf0),
    muted: rgb(0x94a0b0),
    line: rgb(0x2b323c),
    faint: rgb(0x1f252d),
    accent: rgb(0x66aaf2),
    level: rgb(0x27405c),
    matched: rgb(0x9337b0),
    heat: rgb(0xc2daf5),
    added: rgb(0xa8423b),
    removed: rgb(0x2f66a6),
    states: [
        rgb(0x7d9fc3),
        rgb(0xa97be0),
        rgb(0x8a9c38),
        rgb(0xcd544d),
        rgb(0x4372e8),
        rgb(0x4fae88),
        rgb(0x404831),
        rgb(0x262d37),
    ],
    kinds: [rgb(0x905d1a), rgb(0x1f6c73), rgb(0x44569c), rgb(0x84425e), rgb(0x565c66)],
    boxes: [rgb(0x2c6338), rgb(0x66621a), rgb(0x644432), rgb(0x523a78)],
    languages: [rgb(0x64513f), rgb(0x6b6620), rgb(0x8a4340)],
    modules: [
        rgb(0x8e5d20),
        rgb(0x375a82),
        rgb(0x2f684b),
        rgb(0x8a4340),
        rgb(0x584a90),
        rgb(0x1e6b75),
        rgb(0x6b6620),
        rgb(0x80406a),
        rgb(0x645140),
    ],
};

fn hash(text: &str) -> usize {
    text.bytes().fold(7usize, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()) % 1_000_003)
}

impl Palette {
    /// The colour of a change in weight. It is grey for none, and gets stronger with the change's share of the larger
    /// side.
    pub fn of_change(&self, base: i64, new: i64) -> Colour {
        let part = (new - base).abs() as f64 / base.max(new).max(1) as f64;
        let strength = if part < fathom_schemas::compare::LEAST_CHANGE { 0.0 } else { part.sqrt() as f32 };
        self.line.mixed(if new < base { self.removed } else { self.added }, strength)
    }

    pub fn of_state(&self, state: ThreadState) -> Colour {
        self.states[state as usize]
    }

    pub fn of_box(&self, number: usize) -> Colour {
        self.boxes[number % self.boxes.len()]
    }

    pub fn of_task(&self, name: &str) -> Colour {
        self.of_box(hash(name))
    }

    fn of_name(&self, name: &str) -> Colour {
        self.modules[hash(name) % self.modules.len()]
    }
}

/// How boxes get their colours.
#[derive(Clone, Copy, Debug)]
pub struct Scheme<'a> {
    pub palette: &'a Palette,
    pub colouring: Colouring,
    /// The run's modules, heaviest first. Those get distinct colours, which no filter changes.
    pub modules: &'a [String],
}

impl Scheme<'_> {
    /// What the legend calls the label's colour, and that colour.
    pub fn legend_entry<'l>(&self, label: &'l Label) -> (&'l str, Colour) {
        let Palette { kinds, languages, modules, .. } = self.palette;
        match self.colouring {
            Colouring::Kind => {
                let kind = label.kind.unwrap_or(CodeKind::Unknown);
                (kind.label(), kinds[kind as usize])
            }
            Colouring::Module => {
                let rank = self.modules.iter().position(|module| *module == label.module);
                (&label.module, modules[rank.unwrap_or_else(|| hash(&label.module)) % modules.len()])
            }
            Colouring::Package => (&label.package, self.palette.of_name(&label.package)),
            Colouring::Language => (label.execution.label(), languages[label.execution as usize]),
        }
    }

    /// A shade of the legend's colour, so that neighbouring boxes can be told apart.
    pub fn colour(&self, label: &Label) -> Colour {
        let (_, colour) = self.legend_entry(label);
        colour.mixed(self.palette.background, (hash(&label.name) % 5) as f32 * 0.055)
    }
}
