//! One colour has one meaning on a screen. The page's own colours are read from its style sheet.

use fathom_schemas::api::CodeKind;
use fathom_schemas::waits::{Band, ThreadState};

use crate::palette::{Colour, DARK, LIGHT, Palette};

const STYLES: &str = include_str!("../../frontend/assets/styles/0-base.css");
/// In Oklab, where about 0.02 can just be seen.
const MIN_DISTANCE: f64 = 0.06;

/// Meanings, each with a colour.
type Legend = Vec<(String, Colour)>;

fn linear(colour: Colour) -> [f64; 3] {
    let [_, channels @ ..] = colour.rgb.to_be_bytes().map(|byte| f64::from(byte) / 255.0);
    channels.map(|value| if value <= 0.04045 { value / 12.92 } else { ((value + 0.055) / 1.055).powf(2.4) })
}

fn dot(a: [f64; 3], b: [f64; 3]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn distance(a: Colour, b: Colour) -> f64 {
    let to_cones = [[0.41222, 0.53633, 0.05145], [0.21190, 0.68070, 0.10740], [0.08830, 0.28172, 0.62998]];
    let to_lab = [[0.21045, 0.79362, -0.00407], [1.97800, -2.42859, 0.45059], [0.02590, 0.78277, -0.80868]];
    let [a, b] = [a, b].map(|colour| {
        let cones = to_cones.map(|row| dot(row, linear(colour)).cbrt());
        to_lab.map(|row| dot(row, cones))
    });
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt()
}

fn contrast(a: Colour, b: Colour) -> f64 {
    let [a, b] = [a, b].map(|colour| dot([0.2126, 0.7152, 0.0722], linear(colour)) + 0.05);
    a.max(b) / a.min(b)
}

/// A variable of the style sheet, without its alpha. The dark theme's come second, where they differ.
fn styled(name: &str, palette: &Palette) -> Colour {
    let key = format!("  --{name}: #");
    let mut values = STYLES.lines().filter_map(|line| line.strip_prefix(&key));
    let value = if *palette == DARK { values.next_back() } else { values.next() };
    Colour { rgb: u32::from_str_radix(&value.expect(name)[..6], 16).unwrap(), alpha: 1.0 }
}

fn numbered(meaning: &str, colours: &[Colour]) -> Legend {
    colours.iter().enumerate().map(|(index, &colour)| (format!("{meaning} {index}"), colour)).collect()
}

/// Each screen's colours. Where its view has colours of its own, the timeline and the tables' dots are plain.
fn screens(palette: &Palette) -> Vec<Legend> {
    let one = |meaning: &str, colour| vec![(meaning.to_owned(), colour)];
    let state = |&state: &ThreadState| (state.label().to_owned(), palette.of_state(state));
    let mut everywhere: Legend = ThreadState::ALL.iter().map(state).collect();
    // A table's bar is a weight in any code, as a plain track is.
    everywhere.push((ThreadState::Running.label().to_owned(), styled("bar", palette)));
    everywhere.extend([("level".to_owned(), palette.level), ("heat".to_owned(), palette.heat)]);

    let mut code = numbered("name", &palette.boxes);
    for (kind, colour) in CodeKind::ALL.iter().zip(palette.kinds) {
        code.extend([colour, styled(kind.name(), palette)].map(|colour| (kind.label().to_owned(), colour)));
    }
    let variable = |name: String| (name.clone(), styled(&name, palette));
    let bands = Band::ALL.iter().map(|band| variable(format!("band-{}", band.name()))).collect();
    let tones = ["grey", "green", "blue", "orange", "red", "purple", "olive"].map(|name| variable(name.to_owned()));
    let matched = one("matched", palette.matched);
    let own_colours = [
        [code.clone(), matched.clone()],
        [code, bands],
        [numbered("module", &palette.modules), matched.clone()],
        [numbered("language", &palette.languages), matched.clone()],
        [numbered("change", &[palette.added, palette.removed]), matched],
        [tones.to_vec(), Vec::new()],
    ];
    own_colours.into_iter().map(|own| [everywhere.clone(), own.concat()].concat()).collect()
}

#[test]
fn colours_that_can_share_a_screen_are_distinct_in_both_themes() {
    for screen in [LIGHT, DARK].iter().flat_map(screens) {
        for (meaning, colour) in &screen {
            for (other, other_colour) in screen.iter().filter(|(other, _)| other != meaning) {
                let distance = distance(*colour, *other_colour);
                assert!(distance >= MIN_DISTANCE, "{meaning} ({}) is {distance:.3} from {other}", colour.css());
            }
        }
    }
}

#[test]
fn a_label_can_be_read_on_every_box() {
    for palette in [LIGHT, DARK] {
        let Palette { kinds, boxes, modules, languages, matched, level, added, removed, .. } = palette;
        for colour in [&kinds[..], &boxes, &modules, &languages, &[matched, level, added, removed]].concat() {
            assert!(contrast(colour, palette.text) >= 4.5, "{}", colour.css());
        }
    }
}
