//! Source and assembly side by side, with the cost of each line and instruction.

use fathom_schemas::api::{self as replies, CodeKind, Instruction, Label};
use fathom_schemas::text::printable;
use fathom_schemas::units::Unit;
use fathom_schemas::view::ViewState;
use fathom_wasm_viewer::highlight::{self, Line, Token};
use leptos::prelude::*;

use super::run::OpenRun;
use crate::api::{self, Outcome, Remote};
use crate::widgets::{ROW_HEIGHT, States, Surface, VirtualList, function_name, weight_cell};

/// A row of either side.
#[derive(Clone)]
struct CodeRow {
    /// A line number or an address.
    place: String,
    /// The line of the main file that it is, or that it comes from.
    line: Option<u32>,
    text: Line,
    own: i64,
    total: i64,
}

struct Listing {
    function: Label,
    /// The title of the comparison's base, if the function is shown as that has it.
    base: Option<String>,
    total: i64,
    unit: Unit,
    /// The source, then the assembly.
    sides: [Vec<CodeRow>; 2],
    /// What each side lacks.
    notes: [Option<&'static str>; 2],
}

fn decode(bytes: &[u8], _: &str) -> Outcome<Listing> {
    let view: replies::SourceView = api::json(bytes)?;
    let blank = |line: u32, text| CodeRow { place: line.to_string(), line: Some(line), text, own: 0, total: 0 };
    let mut source: Vec<_> = (1..)
        .zip(highlight::source(view.text.as_deref().unwrap_or_default(), view.function.kind == Some(CodeKind::Python)))
        .map(|(line, text)| blank(line, text))
        .collect();
    let stored = source.len();
    for cost in view.lines.iter().filter(|cost| cost.file.is_some()) {
        let line = cost.line.filter(|_| cost.file == view.function.file);
        match line.and_then(|line| source[..stored].get_mut((line as usize).checked_sub(1)?)) {
            Some(row) => (row.own, row.total) = (cost.own, cost.total),
            None => {
                let elsewhere = Vec::from_iter(
                    cost.file.clone().filter(|_| line.is_none()).map(|file| (Token::Comment, format!("in {file}"))),
                );
                source.push(CodeRow {
                    line,
                    own: cost.own,
                    total: cost.total,
                    ..blank(cost.line.unwrap_or(0), elsewhere)
                });
            }
        }
    }
    let source_note = match (&view.function.file, &view.text) {
        (None, _) if view.function.kind == Some(CodeKind::Jit) => {
            Some("Its runtime gave no source file for this function.")
        }
        (None, _) => Some(
            "There are no lines for this function. They come from a build with -g or its debug files, and some imports have none.",
        ),
        (_, None) => Some("The run has not kept this file: it was missing, changed since the build, or not hot."),
        _ => None,
    };
    let code_note = view
        .instructions
        .iter()
        .any(|found| found.text.is_empty())
        .then_some("The run keeps only the code of hot functions outside the kernel.");
    let instruction = |found: &Instruction| CodeRow {
        place: format!("{:x}", found.address),
        line: found.line,
        text: highlight::instruction(&found.text),
        own: found.own,
        total: found.total,
    };
    let sides = [source, view.instructions.iter().map(instruction).collect()];
    Ok(Listing {
        function: view.function,
        base: view.base,
        total: view.total,
        unit: view.unit,
        sides,
        notes: [source_note, code_note],
    })
}

fn coloured(line: &Line) -> impl IntoView + use<> {
    let class = |token| match token {
        Token::Plain => "",
        Token::Keyword => "keyword",
        Token::Number => "literal",
        Token::Text => "string",
        Token::Comment => "comment",
    };
    line.iter().map(|(token, text)| view! { <span class=class(*token)>{printable(&text.replace('\t', "    ")).into_owned()}</span> }).collect_view()
}

#[component]
pub fn SourceView(run: OpenRun) -> impl IntoView {
    let navigation = run.navigation;
    let query = move |view: &ViewState| {
        let query = run.filtered().with_baseline(&view.baseline).with("function", &view.function);
        query.with("base-source", view.shows_base_source.then_some(true))
    };
    let listing = Remote::new(move || Some(api::url("source", navigation.with(query))), decode);
    // The server chooses the side that has the function. The link follows, so that Share and SQL know of the base.
    let is_of_base = Memo::new(move |_| listing.with(|listing| listing.base.is_some()));
    Effect::new(move || {
        if let Some(is_of_base) = is_of_base.get() {
            navigation.replace(|view| view.shows_base_source = is_of_base);
        }
    });
    let (surfaces, line) = ([Surface::new(), Surface::new()], RwSignal::new(None::<u32>));

    // Centres the heaviest row of a side that passes, and returns its line.
    let centre = move |side: usize, passes: &dyn Fn(&CodeRow) -> bool| {
        let listing = listing.value.try_get_untracked()??;
        let (index, row) = listing.sides[side]
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, row)| passes(row))
            .max_by_key(|(_, row)| (row.own, row.total))?;
        surfaces[side].scroll_to((index + 1) as f64 * ROW_HEIGHT - surfaces[side].frame.get_untracked().height / 2.0);
        row.line
    };
    let show_hottest = move || {
        let hottest = centre(0, &|_| true);
        centre(1, &|row| hottest.is_none() || row.line == hottest);
        line.try_set(hottest);
    };
    let shown = Memo::new(move |_| listing.with(|listing| listing.function.function()).flatten());
    Effect::new(move |_| {
        let function = shown.get()?;
        navigation.replace(|view| _ = view.function.get_or_insert(function));
        request_animation_frame(show_hottest);
        Some(())
    });

    let side = move |side: usize, headings: [&'static str; 2]| {
        let row = move |index: usize| {
            let (row, total, unit) = listing
                .with(|listing| Some((listing.sides[side].get(index)?.clone(), listing.total, listing.unit)))??;
            let own_line = row.line;
            let choose = move |_| {
                line.set(own_line);
                centre(1 - side, &|other| own_line.is_some() && other.line == own_line);
            };
            let view = view! {
                <div class="row code" role="row" aria-selected=move || (own_line.is_some() && line.get() == own_line).to_string() on:click=choose>
                    {weight_cell(Some(row.own), total, unit)}
                    {weight_cell(Some(row.total), total, unit)}
                    <span class="dim number" role="gridcell">{row.place}</span>
                    <code role="gridcell">{coloured(&row.text)}</code>
                </div>
            };
            Some(view.into_any())
        };
        let header = move || {
            view! { <div class="row head code" role="row"><span class="number">"Self"</span><span class="number">"Total"</span><span class="number">{headings[0]}</span><span>{headings[1]}</span></div> }.into_any()
        };
        let count = Signal::derive(move || listing.with(|listing| listing.sides[side].len()).unwrap_or(0));
        let is_absent =
            move || side == 1 && listing.with(|listing| listing.function.kind) == Some(Some(CodeKind::Python));
        view! {
            <div class="column" style:display=move || if is_absent() { "none" } else { "" }>
                {move || listing.with(|listing| listing.notes[side]).flatten().map(|note| view! { <p class="note">{note}</p> })}
                <section class="pane"><VirtualList surface=surfaces[side] label=headings[1] count header row /></section>
            </div>
        }
    };
    let heading = move || {
        listing.with(|Listing { function, .. }| view! { {function_name(function)}<span class="hint">{printable(function.file.as_deref().unwrap_or(&function.module)).into_owned()}</span> })
    };
    let base_badge = move || {
        let title = listing.with(|listing| listing.base.clone())??;
        Some(view! { <span class="badge">{format!("In the base: {}", printable(&title))}</span> })
    };
    view! {
        <div class="bar tools">{base_badge}{heading}<span class="spacer"></span><button on:click=move |_| show_hottest()>"Go to the hottest line"</button></div>
        <div class="split source">{side(0, ["Line", "Source"])}{side(1, ["Address", "Assembly"])}<States of=listing /></div>
    }
}
