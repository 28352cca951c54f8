-- Each system's HR@10 by the length of the user's history. From inside a RUN folder:
--   duckdb < by-history.sql
WITH scored AS (
    SELECT system, rank, (
        SELECT count(*) FROM 'memory/events.parquet' e
        WHERE e.user_id = r.user_id AND e.timestamp < r.timestamp
    ) AS earlier
    FROM 'ranks.parquet' r
)
SELECT
    system,
    CASE WHEN earlier < 3 THEN '1-2' WHEN earlier < 9 THEN '3-8' ELSE '9+' END AS history,
    count(*) AS events,
    round(avg(coalesce(rank <= 10, false)::INTEGER), 4) AS "hr@10"
FROM scored
GROUP BY ALL
ORDER BY history, "hr@10" DESC;
