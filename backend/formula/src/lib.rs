//! Evaluates the formulas of a processor's top-down metrics: numbers, names of events, `+ - * /`, brackets, and `min`,
//! `max` and `or` of two values.
//!
//! A value is unknown if one of its names is, or if it divides by 0. `or` gives the first of its two that is known.

const MAX_FORMULA_BYTES: usize = 500;

/// Evaluates by recursive descent as it parses.
struct Parser<'a> {
    rest: &'a str,
    value_of: &'a dyn Fn(&str) -> Option<f64>,
}

/// None is an unknown value, and an error is a malformed formula.
type Evaluated = Result<Option<f64>, String>;

impl Parser<'_> {
    fn take(&mut self, signs: &[char]) -> Option<char> {
        self.rest = self.rest.trim_start();
        let sign = self.rest.chars().next().filter(|sign| signs.contains(sign))?;
        self.rest = &self.rest[1..];
        Some(sign)
    }

    fn require(&mut self, sign: char) -> Result<(), String> {
        match self.take(&[sign]) {
            Some(_) => Ok(()),
            None => Err(format!("`{sign}` is missing before `{}`", self.rest)),
        }
    }

    /// Operands that are joined by operators of one precedence.
    fn chain(&mut self, signs: &[char], operand: fn(&mut Self) -> Evaluated) -> Evaluated {
        let mut value = operand(self)?;
        while let Some(sign) = self.take(signs) {
            value = value.zip(operand(self)?).map(|(left, right)| match sign {
                '+' => left + right,
                '-' => left - right,
                '*' => left * right,
                _ => left / right,
            });
        }
        Ok(value.filter(|value| value.is_finite()))
    }

    fn sum(&mut self) -> Evaluated {
        self.chain(&['+', '-'], |parser| parser.chain(&['*', '/'], Self::factor))
    }

    fn factor(&mut self) -> Evaluated {
        if self.take(&['(']).is_some() {
            let value = self.sum()?;
            self.require(')')?;
            return Ok(value);
        }
        let length =
            self.rest.find(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c)).unwrap_or(self.rest.len());
        let word = &self.rest[..length];
        self.rest = &self.rest[length..];
        if word.is_empty() {
            return Err(format!("a number or a name is missing before `{}`", self.rest));
        }
        if self.take(&['(']).is_none() {
            return Ok(word.parse().ok().or_else(|| (self.value_of)(word)));
        }
        let first = self.sum()?;
        self.require(',')?;
        let second = self.sum()?;
        self.require(')')?;
        match word {
            "min" => Ok(first.zip(second).map(|(a, b)| a.min(b))),
            "max" => Ok(first.zip(second).map(|(a, b)| a.max(b))),
            "or" => Ok(first.or(second)),
            _ => Err(format!("`{word}` is not min, max or or")),
        }
    }
}

pub fn evaluate(formula: &str, value_of: &dyn Fn(&str) -> Option<f64>) -> Evaluated {
    if formula.len() > MAX_FORMULA_BYTES {
        return Err(format!("it is longer than the limit of {MAX_FORMULA_BYTES} bytes"));
    }
    let mut parser = Parser { rest: formula, value_of };
    let value = parser.sum()?;
    if parser.rest.trim().is_empty() { Ok(value) } else { Err(format!("`{}` is left over", parser.rest.trim())) }
}

/// The known results of `formulas`, in their order. Each may use those before it. One that is malformed is unknown.
pub fn evaluate_all<'a>(formulas: &'a [(String, String)], events: &dyn Fn(&str) -> Option<f64>) -> Vec<(&'a str, f64)> {
    let mut known = Vec::<(&str, f64)>::new();
    for (name, formula) in formulas {
        let value_of = |wanted: &str| match known.iter().find(|(name, _)| *name == wanted) {
            Some(&(_, value)) => Some(value),
            None => events(wanted),
        };
        if let Ok(Some(value)) = evaluate(formula, &value_of) {
            known.push((name, value));
        }
    }
    known
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn precedence_unknowns_and_mistakes() {
        let value = |formula| evaluate(formula, &|name| (name == "a").then_some(6.0));
        assert_eq!(value("1 - a / 2 / 3 + 2 * (a - 0.5)"), Ok(Some(11.0)));
        assert_eq!(value("max(0, min(a, 4)) + or(b, 1) + or(a / 0, 2)"), Ok(Some(7.0)));
        assert_eq!([value("a + b"), value("min(b, 1)"), value("0 / 0")], [Ok(None), Ok(None), Ok(None)]);
        for wrong in ["", "a +", "(a", "a a", "sum(a, a)", "min(a)", "é"] {
            assert!(value(wrong).is_err(), "{wrong}");
        }
    }
}
