-- The functions with the most CPU time of their own, over all runs. DuckDB and Spark both run it.
-- Ids count within a run, so each join is on `run` too. Only the runs in `runs` are whole.
with by_stack as (
    select run, stack, sum(weight) as weight
    from samples join runs using (run, event)
    where runs.event_name = 'cpu_time'
    group by run, stack
)
select frames.function, modules.name as module, sum(by_stack.weight) as weight
from by_stack
join stacks on stacks.run = by_stack.run and stacks.id = by_stack.stack
join frames on frames.run = stacks.run and frames.location = stacks.location and frames.depth = 0
join locations on locations.run = stacks.run and locations.id = stacks.location
join modules on modules.run = locations.run and modules.id = locations.module
group by 1, 2
order by 3 desc, 1, 2
limit 20
