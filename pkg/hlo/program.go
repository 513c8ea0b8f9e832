package hlo

// Program is a module that has been optimised, fused and scheduled for one target.
type Program struct {
	// Target names the kind of device that the program suits.
	Target string
	Module *Module
}
