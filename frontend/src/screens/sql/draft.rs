//! The text in the editor. An edit that has not been run is kept in the tab, so it outlasts a visit to another view.

use leptos::prelude::*;

use super::examples::EXAMPLES;
use crate::browser::{keep_in_tab, kept_in_tab};

#[derive(Clone, Copy)]
pub struct Draft {
    pub text: RwSignal<String>,
    /// The query in the link, which the text is an edit of.
    submitted: Memo<String>,
    /// The run that is queried. Empty for all.
    run: StoredValue<String>,
}

fn unedited(submitted: &str) -> &str {
    if submitted.is_empty() { EXAMPLES[0].sql } else { submitted }
}

impl Draft {
    pub fn new(submitted: Memo<String>, run: String) -> Draft {
        let draft = Draft { text: RwSignal::default(), submitted, run: StoredValue::new(run) };
        draft.load(&submitted.get_untracked());
        Effect::new(move || draft.load(&submitted.get()));
        Effect::new(move || {
            let text = draft.text.get();
            let submitted = submitted.get_untracked();
            if text == unedited(&submitted) {
                keep_in_tab(&draft.key(&submitted), None);
            } else {
                draft.keep(Some(&text));
            }
        });
        draft
    }

    fn key(self, submitted: &str) -> String {
        format!("sql-draft.{}.{submitted}", self.run.get_value())
    }

    fn load(self, submitted: &str) {
        self.text.set(kept_in_tab(&self.key(submitted)).unwrap_or_else(|| unedited(submitted).to_owned()));
    }

    /// The last edit is also what a link without a query opens with.
    fn keep(self, text: Option<&str>) {
        keep_in_tab(&self.key(&self.submitted.get_untracked()), text);
        keep_in_tab(&self.key(""), text);
    }

    /// Call this before `sql` goes into the link. The editor will then have it, and no earlier edit of it.
    pub fn on_submit(self, sql: &str) {
        if self.text.with_untracked(|text| text == sql) {
            self.keep(None);
        }
        keep_in_tab(&self.key(sql), None);
    }
}
