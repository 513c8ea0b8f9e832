package catalogue

import "time"

// StopListening makes a view miss every announcement, and wait for the store however slow the machine is.
func (v *View) StopListening() {
	_ = v.announcements.Unsubscribe()
	v.recheckTime = time.Minute
}
