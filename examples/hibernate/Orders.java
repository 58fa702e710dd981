import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.hibernate.Session;
import org.hibernate.SessionFactory;
import org.hibernate.cfg.Configuration;

/**
 * Saves one order and then many, and prints them as JSON. Takes hibernate.connection.url and hibernate.hbm2ddl.auto
 * as system properties.
 */
public final class Orders {
    private Orders() {}

    public static void main(String[] arguments) throws IOException {
        SessionFactory factory = new Configuration().addAnnotatedClass(Order.class).buildSessionFactory();
        Session session = factory.openSession();
        List<Order> orders = new ArrayList<>();
        for (int count : new int[] {1, 999}) {
            session.beginTransaction();
            for (int i = 0; i < count; i++) {
                Order order = new Order();
                order.item = orders.size();
                session.persist(order);
                orders.add(order);
            }
            session.getTransaction().commit();
        }
        session.close();
        factory.close();
        System.out.println(new ObjectMapper().writeValueAsString(orders));
    }
}
