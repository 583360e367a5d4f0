/// A scrape, in Prometheus's text format.
#[derive(Debug)]
pub struct Dump(pub String);

impl Dump {
    /// The sum over the series of `metric` that have all `labels`; `None` if there is none.
    pub fn sum(&self, metric: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let samples = self.0.lines().filter_map(|line| line.rsplit_once(' '));
        let is_wanted = |series: &str| {
            series.split('{').next() == Some(metric)
                && labels.iter().all(|(name, value)| series.contains(&format!("{name}={value:?}")))
        };
        let wanted = samples.filter(|(series, _)| is_wanted(series));
        wanted.map(|(_, value)| value.parse::<f64>().expect("a number")).reduce(|a, b| a + b)
    }
}
