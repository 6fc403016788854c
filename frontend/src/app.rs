//! The frame around every screen.

use fathom_schemas::view::{Page, ViewState};
use leptos::ev;
use leptos::prelude::*;
use wasm_bindgen::JsCast;

use crate::access;
use crate::focus::focus_new_view;
use crate::importing::Importer;
use crate::keys::{has_modifier, help, plain_key};
use crate::navigation::{Navigation, href};
use crate::screens::{CollectScreen, DoctorScreen, HistoryScreen, RunScreen, RunsScreen, SqlScreen};
use crate::theme::Theme;
use crate::widgets::{Dialog, Problem, Tooltip};

#[derive(Clone, Debug, PartialEq)]
enum Screen {
    Page(Page),
    Run(String),
}

fn screen_of(view: &ViewState) -> Screen {
    let is_of_run = !matches!(view.page, Page::Runs | Page::History | Page::Collect | Page::Doctor);
    match &view.run {
        Some(run) if is_of_run => Screen::Run(run.clone()),
        _ => Screen::Page(view.page),
    }
}

/// The target of the link that was clicked, if any was.
fn clicked_href(event: &ev::MouseEvent) -> Option<String> {
    let element: web_sys::Element = event.target()?.dyn_into().ok()?;
    element.closest("a").ok()??.get_attribute("href")
}

#[component]
pub fn App() -> impl IntoView {
    let navigation = Navigation::provide();
    let theme = Theme::provide();
    let tooltip = Tooltip::provide();
    let importer = Importer::provide();
    let screen = navigation.select(screen_of);
    let shows_help = RwSignal::new(false);
    Effect::new(move || {
        navigation.track();
        tooltip.hide();
        if let Screen::Page(page) = screen.get() {
            document().set_title(&format!("{} · Fathom", page.label()));
        }
    });

    let page = navigation.select(|view| view.page);
    Effect::new(move || {
        // A memo that is only tracked, and never read, would count the first change of the view as its own.
        let _ = (screen.get(), page.get());
        focus_new_view();
    });

    window_event_listener(ev::keydown, move |event| {
        if plain_key(&event).as_deref() == Some("?") {
            shows_help.set(true);
        }
    });
    // Links are real, so that they can be copied or opened in a tab. A plain click stays in the page.
    window_event_listener(ev::click, move |event| {
        if !has_modifier(&event)
            && let Some(href) = clicked_href(&event)
            && navigation.follow(&href)
        {
            event.prevent_default();
        }
    });

    let entry = move |page: Page| {
        let link = href(&ViewState { page, ..ViewState::default() });
        let current = move || (screen.get() == Screen::Page(page)).then_some("page");
        access::has_page(page).then(|| view! { <a href=link aria-current=current>{page.label()}</a> })
    };
    let is_guest = access::has_server() && !access::is_owner();
    let content = move || match screen.get() {
        Screen::Run(run) => view! { <RunScreen run /> }.into_any(),
        Screen::Page(Page::History) => view! { <HistoryScreen /> }.into_any(),
        Screen::Page(Page::Collect) => view! { <CollectScreen /> }.into_any(),
        Screen::Page(Page::Doctor) => view! { <DoctorScreen /> }.into_any(),
        Screen::Page(Page::Sql) => {
            view! { <main class="view"><h1 class="unseen">"SQL"</h1><SqlScreen /></main> }.into_any()
        }
        Screen::Page(_) => view! { <RunsScreen /> }.into_any(),
    };
    view! {
        <header class="top">
            <a class="brand" href=href(&ViewState::default())><i inner_html=include_str!("../assets/icon.svg")></i>"Fathom"</a>
            <nav aria-label="Fathom">{[Page::Runs, Page::History, Page::Collect, Page::Sql, Page::Doctor].map(entry)}</nav>
            <div id="run-title" class="run-title"></div>
            {is_guest.then(|| view! { <span class="badge">"Shared, read-only"</span> })}
            <button class="quiet" title="Light or dark" on:click=move |_| theme.toggle()>"Theme"</button>
            <button class="quiet" on:click=move |_| shows_help.set(true)>"Keys "<kbd>"?"</kbd></button>
        </header>
        {move || navigation.problem.get().map(|problem| view! { <Problem message=problem /> })}
        {importer.view()}
        {content}
        {tooltip.view()}
        <Show when=move || shows_help.get()>
            <Dialog label="Keys" kind="help" is_open=shows_help closing_key="?">{help()}</Dialog>
        </Show>
    }
}
