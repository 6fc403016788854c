//! The frame around every screen.

use fathom_schemas::view::{Page, ViewState};
use leptos::ev;
use leptos::prelude::*;
use wasm_bindgen::JsCast;

use crate::access;
use crate::importing::Importer;
use crate::keys::{Help, plain_key};
use crate::navigation::{Navigation, href};
use crate::screens::{CollectScreen, DoctorScreen, HistoryScreen, RunScreen, RunsScreen, SqlScreen, TABS};
use crate::theme::Theme;
use crate::widgets::{Problem, Tooltip};

#[derive(Clone, Debug, PartialEq)]
enum Screen {
    Page(Page),
    Run(String),
}

fn screen_of(view: &ViewState) -> Screen {
    match &view.run {
        Some(run)
            if TABS.contains(&view.page) || matches!(view.page, Page::Analysis | Page::Threading | Page::Compare) =>
        {
            Screen::Run(run.clone())
        }
        _ => Screen::Page(view.page),
    }
}

#[component]
pub fn App() -> impl IntoView {
    let (navigation, theme, tooltip) = (Navigation::provide(), Theme::provide(), Tooltip::provide());
    let importer = Importer::provide();
    let (screen, shows_help) = (navigation.select(screen_of), RwSignal::new(false));
    Effect::new(move || {
        navigation.with(|_| tooltip.hide());
        if let Screen::Page(page) = screen.get() {
            document().set_title(&format!("{} · Fathom", page.label()));
        }
    });

    window_event_listener(ev::keydown, move |event| match plain_key(&event).as_deref() {
        Some("?") => shows_help.update(|is_open| *is_open = !*is_open),
        Some("Escape") => shows_help.set(false),
        _ => {}
    });
    // Links are real, so that they can be copied or opened in a tab. A plain click stays in the page.
    window_event_listener(ev::click, move |event| {
        let link = event
            .target()
            .and_then(|target| target.dyn_into::<web_sys::Element>().ok()?.closest("a").ok()??.get_attribute("href"));
        if !(event.ctrl_key() || event.meta_key() || event.shift_key())
            && link.is_some_and(|link| navigation.follow(&link))
        {
            event.prevent_default();
        }
    });

    let entry = move |page: Page| {
        let current = move || (screen.get() == Screen::Page(page)).then_some("page");
        access::has_page(page).then(|| view! { <a href=href(&ViewState { page, ..ViewState::default() }) aria-current=current>{page.label()}</a> })
    };
    let content = move || match screen.get() {
        Screen::Run(run) => view! { <RunScreen run /> }.into_any(),
        Screen::Page(Page::History) => view! { <HistoryScreen /> }.into_any(),
        Screen::Page(Page::Collect) => view! { <CollectScreen /> }.into_any(),
        Screen::Page(Page::Doctor) => view! { <DoctorScreen /> }.into_any(),
        Screen::Page(Page::Sql) => view! { <main class="view"><SqlScreen /></main> }.into_any(),
        Screen::Page(_) => view! { <RunsScreen /> }.into_any(),
    };
    view! {
        <header class="top">
            <a class="brand" href=href(&ViewState::default())><i inner_html=include_str!("../assets/icon.svg")></i>"Fathom"</a>
            <nav aria-label="Fathom">{[Page::Runs, Page::History, Page::Collect, Page::Sql, Page::Doctor].map(entry)}</nav>
            <div id="run-title" class="run-title"></div>
            {(access::has_server() && !access::is_owner()).then(|| view! { <span class="badge">"Shared, read-only"</span> })}
            <button class="quiet" title="Light or dark" on:click=move |_| theme.toggle()>"Theme"</button>
            <button class="quiet" on:click=move |_| shows_help.set(true)>"Keys "<kbd>"?"</kbd></button>
        </header>
        {move || navigation.problem.get().map(|problem| view! { <Problem message=problem /> })}
        {importer.view()}
        {content}
        {tooltip.view()}
        <Help is_open=shows_help />
    }
}
