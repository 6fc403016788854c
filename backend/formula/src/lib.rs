//! The formulas of a pipeline table: numbers, names, `+ - * /`, brackets, and `min`, `max` and `or` of two values.
//!
//! A value is unknown if one of its names is, or if it divides by 0. `or` gives the first of its two that is known.

const MAX_FORMULA_BYTES: usize = 500;

struct Reader<'a> {
    rest: &'a str,
    value_of: &'a dyn Fn(&str) -> Option<f64>,
}

type Outcome = Result<Option<f64>, String>;

impl Reader<'_> {
    fn take(&mut self, signs: &[char]) -> Option<char> {
        self.rest = self.rest.trim_start();
        let sign = self.rest.chars().next().filter(|sign| signs.contains(sign))?;
        self.rest = &self.rest[1..];
        Some(sign)
    }

    fn expect(&mut self, sign: char) -> Result<(), String> {
        self.take(&[sign]).map(drop).ok_or_else(|| format!("`{sign}` is missing before `{}`", self.rest))
    }

    fn chain(&mut self, signs: &[char], part: fn(&mut Self) -> Outcome) -> Outcome {
        let mut value = part(self)?;
        while let Some(sign) = self.take(signs) {
            value = value.zip(part(self)?).map(|(left, right)| match sign {
                '+' => left + right,
                '-' => left - right,
                '*' => left * right,
                _ => left / right,
            });
        }
        Ok(value.filter(|value| value.is_finite()))
    }

    fn sum(&mut self) -> Outcome {
        self.chain(&['+', '-'], |reader| reader.chain(&['*', '/'], Self::factor))
    }

    fn factor(&mut self) -> Outcome {
        if self.take(&['(']).is_some() {
            let value = self.sum()?;
            return self.expect(')').map(|()| value);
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
        let (first, (), second, ()) = (self.sum()?, self.expect(',')?, self.sum()?, self.expect(')')?);
        match word {
            "min" => Ok(first.zip(second).map(|(a, b)| a.min(b))),
            "max" => Ok(first.zip(second).map(|(a, b)| a.max(b))),
            "or" => Ok(first.or(second)),
            _ => Err(format!("`{word}` is not min, max or or")),
        }
    }
}

pub fn evaluate(formula: &str, value_of: &dyn Fn(&str) -> Option<f64>) -> Outcome {
    if formula.len() > MAX_FORMULA_BYTES {
        return Err(format!("it is longer than the limit of {MAX_FORMULA_BYTES} bytes"));
    }
    let mut reader = Reader { rest: formula, value_of };
    let value = reader.sum()?;
    if reader.rest.trim().is_empty() { Ok(value) } else { Err(format!("`{}` is left over", reader.rest.trim())) }
}

/// The known results of `formulas`, in their order. One that is malformed is unknown.
pub fn evaluate_all<'a>(formulas: &'a [(String, String)], events: &dyn Fn(&str) -> Option<f64>) -> Vec<(&'a str, f64)> {
    formulas.iter().fold(Vec::new(), |mut known: Vec<(&str, f64)>, (name, formula)| {
        let value_of =
            |name: &str| known.iter().find(|(own, _)| *own == name).map(|found| found.1).or_else(|| events(name));
        let value = evaluate(formula, &value_of).ok().flatten();
        known.extend(value.map(|value| (name.as_str(), value)));
        known
    })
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
