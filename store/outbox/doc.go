// Package outbox brings changes made by any writer of a database to the cache:
// batch jobs, admin tools and other services, as well as your own handlers.
//
// Triggers insert tags and new ids into one table, in the writing transaction.
// Every instance polls that table, invalidates the tags and adds the ids to
// their existence filters. [SQL] gives the statements for your migrations, and
// [Start] polls. It works on PostgreSQL, MySQL, MariaDB and SQLite, through
// your own [database/sql.DB].
package outbox
