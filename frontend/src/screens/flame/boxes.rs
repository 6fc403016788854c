//! The canvas that both flame views draw on, with its tooltip and keys, and their legend.

use fathom_schemas::compare::Difference;
use fathom_schemas::text::{clip, printable};
use fathom_schemas::units::{duration, percent, share, weight};
use fathom_schemas::view::{Colouring, Page};
use fathom_wasm_viewer::axis::{Axis, RULER_HEIGHT, time_label};
use fathom_wasm_viewer::flame::{Flame, Move, Place, ROW_HEIGHT, Style};
use fathom_wasm_viewer::palette::Scheme;
use fathom_wasm_viewer::scene::{Frame, Rect, Scene};
use leptos::ev::{KeyboardEvent, MouseEvent, WheelEvent};
use leptos::prelude::*;

use crate::api::Remote;
use crate::keys::plain_key;
use crate::screens::run::{NO_SAMPLES, OpenRun};
use crate::screens::timeline::Viewport;
use crate::theme::theme;
use crate::widgets::{Canvas, Choice, States, Surface, Tip, tooltip};

/// Callers that stay in sight above a box that was zoomed into.
const CALLERS_SHOWN: f64 = 4.0;

fn modules(run: OpenRun) -> Memo<Vec<String>> {
    Memo::new(move |_| run.overview.with(|overview| overview.modules.clone()).unwrap_or_default())
}

fn describe(flame: &Flame, place: Place, is_chart: bool) -> Option<Tip> {
    let (found, header) = (flame.get(place)?, &flame.header);
    let amount = |value| format!("{} ({})", weight(value, header.unit), percent(share(value, header.total)));
    let mut facts = match is_chart {
        true => vec![("From", time_label(found.start, 100_000)), ("For", duration(found.total))],
        false => std::iter::once(("Total", amount(found.total)))
            .chain((found.own > 0).then(|| ("Self", amount(found.own))))
            .collect(),
    };
    if let Some(&[base, new]) = flame.sides.get(&found.path.hash) {
        let change = Difference { base: base as f64, new: new as f64, ..Difference::default() }.change_text();
        facts = vec![("Base", weight(base, header.unit)), ("New", weight(new, header.unit)), ("Change", change)];
    }
    let Some(label) = flame.label(found) else {
        return Some(Tip { title: "All samples".to_owned(), facts, ..Tip::default() });
    };
    facts.push(("Module", printable(&label.module).into_owned()));
    facts.extend(label.file.as_ref().map(|file| ("File", printable(file).into_owned())));
    Some(Tip { title: clip(&printable(&label.name), 1100).into_owned(), facts, ..Tip::default() })
}

/// No filter applies to a query's graph.
fn search_of(view: &fathom_schemas::view::ViewState) -> &str {
    if view.page == fathom_schemas::view::Page::Sql { "" } else { &view.filter.shape.search }
}

/// With a `viewport` the boxes lie along time, under a ruler.
#[component]
pub fn Boxes(
    run: OpenRun,
    flame: Remote<Flame>,
    surface: Surface,
    #[prop(optional)] viewport: Option<Viewport>,
) -> impl IntoView {
    let (navigation, tooltip, cursor, modules) =
        (run.navigation, tooltip(), RwSignal::new(None::<Place>), modules(run));
    let top = if viewport.is_some() { RULER_HEIGHT } else { 0.0 };
    let extent = move |flame: &Flame| viewport.map_or(flame.extent, |viewport| viewport.shown.get());
    let zoomed_row = Memo::new(move |_| flame.with(|flame| flame.header.path_rows as usize).unwrap_or(0));
    Effect::new(move || {
        let row = zoomed_row.get() as f64;
        cursor.set(None);
        // The content has its new height only after this round of effects.
        request_animation_frame(move || {
            _ = surface.frame.try_get_untracked().map(|_| surface.scroll_to((row - CALLERS_SHOWN) * ROW_HEIGHT))
        });
    });

    let place_at = move |event: &MouseEvent| {
        let (x, y) = surface.point(event);
        untrack(|| flame.with(|flame| flame.hit(extent(flame), surface.frame.get(), x, y - top))).flatten()
    };
    let box_at = move |place: Place| {
        untrack(|| {
            flame.with(|flame| {
                flame.get(place).map(|found| (found.path, flame.label(found).and_then(|label| label.function())))
            })
        })
        .flatten()
    };
    let select = move |place: Place| {
        box_at(place).into_iter().for_each(|(_, function)| navigation.replace(|view| view.function = function))
    };
    let zoom = move |place: Place| match box_at(place) {
        Some((path, function)) if viewport.is_none() => {
            navigation.push(|view| (view.zoom, view.function) = ((path.depth > 0).then_some(path), function))
        }
        _ => select(place),
    };
    let on_move = move |event: MouseEvent| {
        tooltip.follow(&event);
        tooltip
            .set(place_at(&event).and_then(|place| {
                untrack(|| flame.with(|flame| describe(flame, place, viewport.is_some()))).flatten()
            }));
    };
    let on_menu = move |event: MouseEvent| {
        if let Some(place) = place_at(&event) {
            event.prevent_default();
            select(place);
        }
    };
    let on_wheel = move |event: WheelEvent| {
        if let Some(viewport) =
            viewport.filter(|_| event.ctrl_key() || event.shift_key() || surface.point(&event).1 < top)
        {
            let axis =
                Axis { view: viewport.shown.get_untracked(), left: 0.0, width: surface.frame.get_untracked().width };
            viewport.on_wheel(&event, axis, surface.point(&event).0);
        }
    };
    let step = move |direction: Move| {
        let from = cursor.get_untracked().unwrap_or((zoomed_row.get_untracked(), 0));
        let to = untrack(|| flame.with(|flame| flame.moved(from, direction))).flatten().unwrap_or(from);
        cursor.set(Some(to));
        select(to);
        surface.reveal(to.0 as f64 * ROW_HEIGHT, top + (to.0 + 1) as f64 * ROW_HEIGHT);
    };
    let on_key = move |event: KeyboardEvent| {
        match plain_key(&event).as_deref() {
            Some("ArrowUp") => step(Move::Up),
            Some("ArrowDown") => step(Move::Down),
            Some("ArrowLeft") => step(Move::Left),
            Some("ArrowRight") => step(Move::Right),
            Some("Enter") if viewport.is_some() => navigation.show(Page::Source, None),
            Some("Enter") => cursor.get_untracked().into_iter().for_each(zoom),
            Some("Escape") => return navigation.push(|view| view.zoom = None),
            _ => return,
        }
        event.prevent_default();
    };

    let looks = navigation.select(|view| (view.colouring, search_of(view).to_owned(), view.function.clone()));
    let draw = move |frame: Frame, palette| {
        let (mut scene, (colouring, search, selected), modules) = (Scene::default(), looks.get(), modules.get());
        let style = Style {
            scheme: Scheme { palette, colouring, modules: &modules },
            search: &search,
            selected: selected.as_ref(),
            cursor: cursor.get(),
        };
        flame.with(|flame| flame.draw(&mut scene, extent(flame), frame, top, &style));
        if let Some(viewport) = viewport {
            scene.fill(Rect::new(0.0, 0.0, frame.width, top), palette.background);
            Axis { view: viewport.shown.get(), left: 0.0, width: frame.width }.draw(&mut scene, top, palette);
        }
        scene
    };
    let label = Signal::derive(move || {
        let total = |flame: &Flame| {
            if flame.is_differential { "both sides".to_owned() } else { weight(flame.header.total, flame.header.unit) }
        };
        let total = flame.with(|flame| format!(" of {}", total(flame))).unwrap_or_default();
        format!("Flame {}{total}", if viewport.is_some() { "chart" } else { "graph" })
    });
    view! {
        <section class="pane flame" on:mousemove=on_move on:mouseleave=move |_| tooltip.hide() on:click=move |event| place_at(&event).into_iter().for_each(zoom)
            on:contextmenu=on_menu on:wheel=on_wheel on:keydown=on_key>
            <Canvas surface label content_height=Signal::derive(move || top + flame.with(Flame::height).unwrap_or(0.0)) draw />
            <States of=flame empty=|flame| (flame.header.total == 0).then_some(NO_SAMPLES) />
        </section>
    }
}

#[component]
pub fn Legend(run: OpenRun, flame: Remote<Flame>) -> impl IntoView {
    let (navigation, theme, modules) = (run.navigation, theme(), modules(run));
    let (colouring, is_searching) =
        (navigation.select(|view| view.colouring), navigation.select(|view| !search_of(view).is_empty()));
    let entries = move || {
        let mut entries = flame.with(|flame| {
            flame.legend(&Scheme { palette: theme.palette(), colouring: colouring.get(), modules: &modules.get() })
        })?;
        entries.extend(is_searching.get().then(|| ("Matches the search".to_owned(), theme.palette().matched)));
        let entry = |(name, colour): (String, fathom_wasm_viewer::palette::Colour)| view! { <li><i style:background=colour.css()></i>{clip(&printable(&name), 24).into_owned()}</li> };
        Some(entries.into_iter().map(entry).collect_view())
    };
    let options: Vec<_> = Colouring::ALL
        .iter()
        .map(|colouring| (colouring.name().to_owned(), format!("Colour by {}", colouring.label().to_lowercase())))
        .collect();
    view! {
        <ul class="legend" aria-label="Legend">{entries}</ul>
        <Show when=move || flame.with(|flame| flame.is_differential) != Some(true)>
            <Choice label="Colours" options=options.clone() value=Signal::derive(move || colouring.get().name().to_owned())
                choose=move |name| navigation.replace(|view| view.colouring = name.parse().unwrap_or_default()) />
        </Show>
    }
}
