//! A call that found no free permit, until it is sent or shed.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tower::Service;

use super::compartment::Berth;
use super::permit::Permit;
use super::seating::{Ticket, Turn};
use crate::base::BoxError;
use crate::base::clock::{Now, Tick};
use crate::base::context::CallContext;
use crate::base::error::Error;
use crate::base::marks::LongStream;
use crate::base::request::Request;
use crate::base::signal::Fired;
use crate::base::timer::Timer;

/// Dropping it gives up the place.
pub(super) struct Place {
    berth: Berth,
    /// `None` once it is spent.
    ticket: Option<Ticket>,
}

impl Place {
    pub(super) fn new(berth: Berth, ticket: Ticket) -> Self {
        let place = Self { berth, ticket: Some(ticket) };
        place.berth.announce(0, 1);
        place
    }

    fn ask(&mut self, now: Tick, cx: &Context<'_>) -> Turn {
        let Some(ticket) = self.ticket else { return Turn::WaitUntil(Tick::NEVER) };
        let mut waker = Some(cx.waker().clone());
        let turn = self.berth.compartment().seating().ask(ticket, &mut waker, now);
        if !matches!(turn, Turn::WaitUntil(_)) {
            self.ticket = None;
            self.berth.announce(0, -1);
        }
        turn
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.berth.compartment().make_room(|seating| seating.leave(ticket));
            self.berth.announce(0, -1);
        }
    }
}

pub(super) struct Waiter<S, Req> {
    place: Place,
    /// Not ready: a waiter must hold nothing of the inner service's.
    pub(super) service: S,
    pub(super) request: Req,
    timer: Pin<Box<Timer>>,
    timer_at: Tick,
    cancellation: Option<Fired>,
}

impl<S, Req> Waiter<S, Req>
where
    S: Service<Req, Error: Into<BoxError>>,
    Req: Request,
{
    pub(super) fn new(place: Place, service: S, request: Req) -> Self {
        let (timer, timer_at) = (Box::pin(Timer::default()), Tick::NEVER);
        Self { place, service, request, timer, timer_at, cancellation: None }
    }

    /// Waits for a permit, which goes in `permit`, and then for the service to be ready.
    pub(super) fn poll_turn(
        &mut self,
        call: &mut CallContext,
        permit: &mut Option<Permit>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Now, Error>> {
        // Only to be woken: `refusal` reports it.
        let _ = call.poll_cancelled(&mut self.cancellation, cx);
        loop {
            let (mut now, mut wake_at) = (Now::UNREAD, call.deadline());
            if let Some(refusal) = call.refusal(&self.place.berth.settings.label, &mut now) {
                return Poll::Ready(Err(refusal));
            }
            match self.place.ask(now.get(), cx) {
                Turn::WaitUntil(at) => wake_at = wake_at.min(at),
                Turn::Shed(why) => {
                    let settings = &self.place.berth.settings;
                    return Poll::Ready(Err(settings.reject(settings.overloaded(why), call)));
                }
                Turn::Admitted => {
                    let is_long_stream = self.request.extension::<LongStream>().is_some();
                    *permit = Some(Permit::new(self.place.berth.clone(), call, is_long_stream));
                }
            }
            if permit.is_some()
                && let Poll::Ready(readiness) = call.enter(|| self.service.poll_ready(cx))
            {
                return Poll::Ready(readiness.map(|()| now).map_err(Error::unready_for_call));
            }
            if std::mem::replace(&mut self.timer_at, wake_at) != wake_at {
                self.timer.as_mut().clear();
            }
            ready!(self.timer.as_mut().poll_until(wake_at, cx));
        }
    }
}
