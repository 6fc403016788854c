//! The colours of the canvases, in light and dark. The page's own are in the frontend's style sheets.

use fathom_schemas::api::{CodeKind, Label};
use fathom_schemas::view::Colouring;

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
    pub activity: Colour,
    pub warning: Colour,
    /// A box that the search matches.
    pub matched: Colour,
    pub heat: Colour,
    /// In a differential flame graph, code that only the new side has.
    pub added: Colour,
    /// In a differential flame graph, code that only the base has.
    pub removed: Colour,
    /// In the order of `State::LABELS`: running, spinning, preempted, on a lock, in another wait.
    pub states: [Colour; 5],
    /// The kinds of code, in the order of `CodeKind::ALL`.
    kinds: [Colour; 5],
    /// In the order of `Execution::ALL`.
    languages: [Colour; 3],
    modules: [Colour; 9],
}

pub const LIGHT: Palette = Palette {
    background: rgb(0xffffff),
    text: rgb(0x1b2129),
    muted: rgb(0x5f6b7a),
    line: rgb(0xe1e5ea),
    faint: rgb(0xf0f3f6),
    accent: rgb(0x1f6fc5),
    activity: rgb(0x5b9bdb),
    warning: rgb(0xc93c37),
    matched: rgb(0xdca8f5),
    heat: rgb(0xc8481b),
    added: rgb(0xf08c80),
    removed: rgb(0x7fb2e8),
    states: [rgb(0x5b9bdb), rgb(0xa77bd6), rgb(0xf0b45a), rgb(0xe98a84), rgb(0xd9dee4)],
    kinds: [rgb(0xf7c581), rgb(0x9fd8dc), rgb(0xb9c6ee), rgb(0xe4bcc8), rgb(0xd3d7dd)],
    languages: [rgb(0xcfbba6), rgb(0xe3dd8e), rgb(0xf2b0ac)],
    modules: [
        rgb(0xf7c581),
        rgb(0xaecbea),
        rgb(0xa3d6b8),
        rgb(0xf2b0ac),
        rgb(0xc8bdee),
        rgb(0x9fd8dc),
        rgb(0xdfd88c),
        rgb(0xeab4d6),
        rgb(0xcfbba6),
    ],
};

pub const DARK: Palette = Palette {
    background: rgb(0x15191f),
    text: rgb(0xe6eaf0),
    muted: rgb(0x94a0b0),
    line: rgb(0x2b323c),
    faint: rgb(0x1f252d),
    accent: rgb(0x66aaf2),
    activity: rgb(0x4a86c5),
    warning: rgb(0xf0736d),
    matched: rgb(0x82459f),
    heat: rgb(0xffa45c),
    added: rgb(0xa8423b),
    removed: rgb(0x2f66a6),
    states: [rgb(0x4a86c5), rgb(0x9168c4), rgb(0xb98330), rgb(0xb5534e), rgb(0x333b46)],
    kinds: [rgb(0x8c5d20), rgb(0x25686e), rgb(0x40528c), rgb(0x7a4458), rgb(0x474e59)],
    languages: [rgb(0x64513f), rgb(0x6b6620), rgb(0x8a4340)],
    modules: [
        rgb(0x8c5d20),
        rgb(0x365a82),
        rgb(0x2f684b),
        rgb(0x8a4340),
        rgb(0x584a90),
        rgb(0x25686e),
        rgb(0x6b6620),
        rgb(0x80406a),
        rgb(0x64513f),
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

    pub fn of_name(&self, name: &str) -> Colour {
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
