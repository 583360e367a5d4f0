//! Reports as one self-contained web page.

use maud::{DOCTYPE, PreEscaped, html};

use super::plot::{self, PlotError};
use super::run::Report;
use super::table;

const STYLE: &str = "\
body { font: 15px/1.5 system-ui, sans-serif; margin: 2rem; color: #222; background: #fff }
nav a { margin-right: 1em; white-space: nowrap }
h2 { margin: 2.5rem 0 0 }
table { border-collapse: collapse; margin-bottom: 1rem; font-variant-numeric: tabular-nums }
th, td { padding: .15em .8em; text-align: right; border-bottom: 1px solid #ddd }
th:first-child { text-align: left; padding-left: 0 }
svg { max-width: 100%; height: auto }";

pub fn html(reports: &[Report]) -> Result<String, PlotError> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "curfew simulate" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { "curfew simulate" }
                p { "The fault is shaded, and the figures are for that time. " (table::LEGEND) }
                nav {
                    @for reports in table::by_scenario(reports) {
                        @let name = reports[0].run.scenario.name;
                        a href={ "#" (name) } { (name) } " "
                    }
                }
                @for reports in table::by_scenario(reports) {
                    @let run = &reports[0].run;
                    h2 id=(run.scenario.name) { (run.scenario.name) ": " (run.scenario.about) }
                    p { (run.traffic) ". Seed " (run.seed) "." }
                    table {
                        tr { th { "stack" } @for measure in table::MEASURES { th { (measure) } } }
                        @for report in reports {
                            tr {
                                th { (report.run.stack.name()) }
                                @for cell in table::cells(&report.measures) { td { (cell) } }
                            }
                        }
                    }
                    (PreEscaped(plot::svg(reports)?))
                }
            }
        }
    };
    Ok(page.into_string())
}
