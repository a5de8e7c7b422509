package main

// tables returns every table, in the order of the page.
func tables() []table {
	var all []table
	for _, group := range []func() []table{
		// One line for each file of tables.
		shareTables,
		cpuTables,
		callTables,
		crewTables,
		streamTables,
		failureTables,
		keyedTables,
		crawlTables,
		adaptiveTables,
		tierTables,
		meterTables,
		byteTables,
		meterStoreTables,
		quotaTables,
		httpTables,
		redisTables,
		storeWaitTables,
	} {
		all = append(all, group()...)
	}
	return all
}
