//! Carrying our error through sqlx's, which is the only one that an executor may return.

use std::io;

use tower_curfew::driver::Fault;
use tower_curfew::{Delivery, Error};

use super::driver::Sqlx;
use crate::base::driver::Driver;
use crate::base::failure::{Diagnosis, Failure};

/// Turns a query's error into one that retries and breakers classify, and handlers can return.
///
/// Use it wherever the error reaches a layer. Otherwise "no such row" and a unique violation
/// look like an outage there. A deadline, a signal and a broken connection are known either way:
/// they travel as `sqlx::Error::Io` with our error inside.
///
/// ```
/// use tower_curfew::ErrorView;
/// use tower_curfew_postgres::sqlx_0_9::into_error;
///
/// let error = into_error(sqlx::Error::RowNotFound);
/// assert!(matches!(error.view(), ErrorView::Inner(sqlx::Error::RowNotFound)));
/// ```
pub fn into_error(error: sqlx::Error) -> Error {
    let error = match error {
        sqlx::Error::Io(io) => match io.downcast::<Error>() {
            Ok(ours) => return ours,
            Err(io) => sqlx::Error::Io(io),
        },
        other => other,
    };
    let delivery = match Sqlx::diagnose(&error) {
        Diagnosis::Aborted(_) => Delivery::RolledBack,
        _ => Delivery::Unknown,
    };
    Failure::<Sqlx>::Driver(error, delivery).into()
}

/// Leaves the driver's error as it is, for users to match on, unless [`into_error`] could then
/// not tell whether the statement may be repeated.
pub(super) fn into_sqlx(failure: impl Into<Failure<Sqlx>>) -> sqlx::Error {
    let ours = match failure.into() {
        Failure::Driver(error, delivery) if speaks_for_itself(&error, delivery) => return error,
        failure => Error::from(failure),
    };
    let kind = if ours.is_timeout() { io::ErrorKind::TimedOut } else { io::ErrorKind::Other };
    sqlx::Error::Io(io::Error::new(kind, ours))
}

fn speaks_for_itself(error: &sqlx::Error, delivery: Delivery) -> bool {
    let diagnosis = Sqlx::diagnose(error);
    match diagnosis {
        Diagnosis::Aborted(_) => delivery == Delivery::RolledBack,
        _ => diagnosis.fault() == Fault::Refused,
    }
}
