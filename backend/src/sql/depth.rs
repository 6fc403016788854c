//! Refuses a query whose syntax tree or plan would be too deep for DataFusion, which walks both by recursion.
//!
//! The parser limits nested brackets. It reads a chain such as `1 + 1 + …` or `… UNION … UNION …` in a loop, though,
//! and each link of a chain is one more level of the tree.

use std::ops::ControlFlow;

use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{Expr, Query, SetExpr, TableFactor, ValueWithSpan, Visit, Visitor};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use crate::{Error, Result};

const MAX_EXPRESSION_DEPTH: usize = 256;
/// The most tables, joins, subqueries, WITH queries and sides of a UNION. Each may add a level to the plan.
const MAX_RELATIONS: usize = 512;
/// The most levels of all expressions together, as the optimizer merges those of stacked SELECTs into one.
const MAX_TOTAL_DEPTH: usize = 2048;
/// These levels of each expression do not count towards the total, so that a wide query stays possible.
const FREE_DEPTH: usize = 4;
/// The deepest nesting of what a visitor of the syntax tree does not see, such as `[]`, NOT and brackets in a string.
const MAX_NESTING: usize = 40;

fn refusal(message: String) -> Error {
    Error::Sql { message, place: None }
}

fn too_nested(what: &str) -> Error {
    refusal(format!(
        "the query nests too deeply: it has more than the limit of {MAX_NESTING} levels of {what}. Use fewer"
    ))
}

fn deepest_nesting<T>(
    items: impl Iterator<Item = T>,
    opens: impl Fn(&T) -> bool,
    closes: impl Fn(&T) -> bool,
) -> usize {
    let mut depth = 0usize;
    let mut deepest = 0;
    for item in items {
        if opens(&item) {
            depth += 1;
            deepest = deepest.max(depth);
        } else if closes(&item) {
            depth = depth.saturating_sub(1);
        }
    }
    deepest
}

#[derive(Default)]
struct DepthCheck {
    expression_depth: usize,
    /// The greatest depth within the current outermost expression.
    deepest: usize,
    total_depth: usize,
    relations: usize,
}

impl DepthCheck {
    fn add_relations(&mut self, count: usize) -> ControlFlow<Error> {
        self.relations += count;
        if self.relations <= MAX_RELATIONS {
            return ControlFlow::Continue(());
        }
        ControlFlow::Break(refusal(format!(
            "the query has more than the limit of {MAX_RELATIONS} tables and SELECTs. Split it, or list rows with VALUES"
        )))
    }
}

/// The number of queries that UNION, INTERSECT and EXCEPT combine.
fn operands(body: &SetExpr) -> usize {
    let mut waiting = vec![body];
    let mut count = 0;
    while let Some(part) = waiting.pop() {
        match part {
            SetExpr::SetOperation { left, right, .. } => waiting.extend([&**left, &**right]),
            _ => count += 1,
        }
    }
    count
}

impl Visitor for DepthCheck {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        self.add_relations(operands(&query.body) + query.pipe_operators.len())
    }

    fn pre_visit_table_factor(&mut self, _: &TableFactor) -> ControlFlow<Error> {
        self.add_relations(1)
    }

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<Error> {
        self.expression_depth += 1;
        self.deepest = self.deepest.max(self.expression_depth);
        if self.expression_depth <= MAX_EXPRESSION_DEPTH {
            return ControlFlow::Continue(());
        }
        ControlFlow::Break(refusal(format!(
            "the query nests too deeply: an expression chains more than the limit of {MAX_EXPRESSION_DEPTH} operators. \
             Group them in brackets, or use IN"
        )))
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<Error> {
        self.expression_depth -= 1;
        if self.expression_depth == 0 {
            self.total_depth += std::mem::take(&mut self.deepest).saturating_sub(FREE_DEPTH);
        }
        if self.total_depth <= MAX_TOTAL_DEPTH {
            return ControlFlow::Continue(());
        }
        ControlFlow::Break(refusal(format!(
            "the query nests too deeply: its expressions have more than the limit of {MAX_TOTAL_DEPTH} levels in all. Split it"
        )))
    }

    /// `arrow_cast` parses a type from a string, by recursion.
    fn pre_visit_value(&mut self, value: &ValueWithSpan) -> ControlFlow<Error> {
        let text = value.clone().into_string().unwrap_or_default();
        if deepest_nesting(text.chars(), |c| *c == '(', |c| *c == ')') <= MAX_NESTING {
            return ControlFlow::Continue(());
        }
        ControlFlow::Break(too_nested("brackets in a string"))
    }
}

fn is_keyword(token: &Token, keyword: Keyword) -> bool {
    matches!(token, Token::Word(word) if word.keyword == keyword)
}

/// Finds what the parser has no limit for, or calls a syntax error when it meets its limit.
pub fn check_tokens(query: &str) -> Result<()> {
    // The parser explains what cannot be split into tokens.
    let mut tokens = Tokenizer::new(&GenericDialect, query).tokenize().unwrap_or_default();
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    let subscripts = tokens.split(|token| !matches!(token, Token::LBracket | Token::RBracket | Token::Number(..)));
    let subscripts = subscripts.map(|chain| chain.iter().filter(|token| **token == Token::LBracket).count());
    let negations = tokens.split(|token| !is_keyword(token, Keyword::NOT)).map(<[Token]>::len);
    let explains = tokens.iter().filter(|token| is_keyword(token, Keyword::EXPLAIN));
    let cases = deepest_nesting(
        tokens.iter(),
        |token| is_keyword(token, Keyword::CASE),
        |token| is_keyword(token, Keyword::END),
    );
    for (what, depth) in [
        ("`[]`", subscripts.max().unwrap_or(0)),
        ("NOT", negations.max().unwrap_or(0)),
        ("EXPLAIN", explains.count()),
        ("CASE", cases),
    ] {
        if depth > MAX_NESTING {
            return Err(too_nested(what));
        }
    }
    Ok(())
}

pub fn check_statement(statement: &Statement) -> Result<()> {
    match statement {
        Statement::Explain(explain) => check_statement(&explain.statement),
        Statement::Statement(statement) => match statement.visit(&mut DepthCheck::default()) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(refusal) => Err(refusal),
        },
        // DataFusion's own additions, such as COPY, all write. They are refused before their queries are planned.
        _ => Err(refusal(
            "SQL here is read-only and cannot name files. Use a SELECT, and --format csv to save its rows".to_owned(),
        )),
    }
}
